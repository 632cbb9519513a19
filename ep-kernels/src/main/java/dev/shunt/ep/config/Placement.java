package dev.shunt.ep.config;

import dev.shunt.ep.config.internal.Limit;
import dev.shunt.internal.Require;
import java.util.Arrays;
import java.util.Objects;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Which rank hosts each expert. A rank's local experts are numbered in the order of their global ids. */
public final class Placement {
    private final int[] rankOfExpert;
    private final int[] localIndex;
    private final int[] counts;

    private Placement(int ranks, int[] rankOfExpert) {
        this.rankOfExpert = rankOfExpert;
        localIndex = new int[rankOfExpert.length];
        counts = new int[ranks];
        for (int expert = 0; expert < rankOfExpert.length; expert++) {
            int rank = rankOfExpert[expert];
            if (rank < 0 || rank >= ranks) {
                throw new IllegalArgumentException("expert " + expert + " is placed on rank " + rank
                        + ", but there are " + ranks + " ranks; use 0 to " + (ranks - 1));
            }
            localIndex[expert] = counts[rank]++;
        }
    }

    /** Runs of consecutive experts, the first {@code experts % ranks} ranks holding one more than the others. */
    public static Placement contiguous(int ranks, int experts) {
        checkSizes(ranks, experts);
        int[] table = new int[experts];
        int first = 0;
        for (int rank = 0; rank < ranks; rank++) {
            int count = experts / ranks + (rank < experts % ranks ? 1 : 0);
            Arrays.fill(table, first, first + count, rank);
            first += count;
        }
        return new Placement(ranks, table);
    }

    /** Expert {@code e} on rank {@code rankOfExpert[e]}. A rank may hold none. */
    public static Placement ofTable(int ranks, int[] rankOfExpert) {
        Require.nonNull(rankOfExpert, "rankOfExpert");
        checkSizes(ranks, rankOfExpert.length);
        return new Placement(ranks, rankOfExpert.clone());
    }

    private static void checkSizes(int ranks, int experts) {
        Limit.RANKS.check(ranks);
        Limit.EXPERTS.check(experts);
    }

    /** How many there are, including any with no expert. */
    public int ranks() {
        return counts.length;
    }

    /** How many there are, over all ranks. */
    public int experts() {
        return rankOfExpert.length;
    }

    /** The rank that hosts the expert of this global id. */
    public int rankOf(int expert) {
        return rankOfExpert[expert];
    }

    /** The expert's index among those of its rank. */
    public int localIndexOf(int expert) {
        return localIndex[expert];
    }

    /** The global ids of a rank's experts, by local index. */
    public int[] expertsOn(int rank) {
        Objects.checkIndex(rank, ranks());
        return IntStream.range(0, experts())
                .filter(expert -> rankOfExpert[expert] == rank)
                .toArray();
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Placement that
                && ranks() == that.ranks()
                && Arrays.equals(rankOfExpert, that.rankOfExpert);
    }

    @Override
    public int hashCode() {
        return 31 * Arrays.hashCode(rankOfExpert) + ranks();
    }

    @Override
    public String toString() {
        return experts() + " experts on " + ranks() + " ranks";
    }
}
