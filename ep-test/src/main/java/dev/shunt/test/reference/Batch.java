package dev.shunt.test.reference;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** One step's tokens, by rank. Every rank makes the same batch from the same seed. */
public record Batch(List<List<Token>> byRank) {
    /** Chooses a token's ids. */
    public interface Router {
        long[] idsOf(int rank, int token, SplittableRandom random);
    }

    /** Random tokens and weights, {@code counts[r]} on rank {@code r}. */
    public static Batch generate(long seed, int[] counts, Router router) {
        SplittableRandom random = new SplittableRandom(seed);
        List<List<Token>> byRank = new ArrayList<>();
        for (int rank = 0; rank < counts.length; rank++) {
            List<Token> tokens = new ArrayList<>();
            for (int token = 0; token < counts[rank]; token++) {
                long[] ids = router.idsOf(rank, token, random);
                float[] weights = new float[ids.length];
                for (int k = 0; k < ids.length; k++) {
                    weights[k] = (float) random.nextDouble(-0.25, 1);
                }
                tokens.add(new Token(random.nextLong(), ids, weights));
            }
            byRank.add(tokens);
        }
        return new Batch(byRank);
    }

    /** Counts for ranks that all send {@code tokens}. */
    public static int[] evenly(int ranks, int tokens) {
        return IntStream.range(0, ranks).map(rank -> tokens).toArray();
    }

    public List<Token> of(int rank) {
        return byRank.get(rank);
    }

    /** With no tokens on some ranks. */
    public Batch without(Set<Integer> ranks) {
        return new Batch(IntStream.range(0, byRank.size())
                .mapToObj(rank -> ranks.contains(rank) ? List.<Token>of() : of(rank))
                .toList());
    }

    public Batch map(UnaryOperator<Token> change) {
        return new Batch(byRank.stream()
                .map(tokens -> tokens.stream().map(change).toList())
                .toList());
    }
}
