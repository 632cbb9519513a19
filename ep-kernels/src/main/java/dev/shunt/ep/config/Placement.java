package dev.shunt.ep.config;

import dev.shunt.ep.config.internal.Limit;
import dev.shunt.internal.Require;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.IntBinaryOperator;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Which expert is in each <em>slot</em> of each rank. A rank's slots are its local experts, as its received rows and
 * ids number them. An expert may have several slots, its <em>replicas</em>, and a slot may be empty. Immutable.
 */
public final class Placement {
    private static final int NONE = -1;

    private final int[][] expertOfSlot;
    // Of each expert's first replica.
    private final int[] rankOfExpert;
    private final int[] localIndex;

    private Placement(int experts, int[][] expertOfSlot) {
        this.expertOfSlot = expertOfSlot;
        rankOfExpert = new int[experts];
        localIndex = new int[experts];
        Arrays.fill(rankOfExpert, NONE);
        Arrays.fill(localIndex, NONE);
        for (int rank = 0; rank < expertOfSlot.length; rank++) {
            Limit.LOCAL_SLOTS.check(expertOfSlot[rank].length);
            for (int slot = 0; slot < expertOfSlot[rank].length; slot++) {
                int expert = expertOfSlot[rank][slot];
                if (expert < NONE || expert >= experts) {
                    throw new IllegalArgumentException("slot " + slot + " of rank " + rank + " has expert " + expert
                            + ", but there are " + experts + "; use 0 to " + (experts - 1) + ", or -1 for none");
                }
                if (expert != NONE && rankOfExpert[expert] == NONE) {
                    rankOfExpert[expert] = rank;
                    localIndex[expert] = slot;
                }
            }
        }
        Limit.SLOTS.check(slots());
    }

    /** Runs of consecutive experts, the first {@code experts % ranks} ranks holding one more than the others. */
    public static Placement contiguous(int ranks, int experts) {
        checkSizes(ranks, experts);
        IntUnaryOperator firstOf = rank -> rank * (experts / ranks) + Math.min(rank, experts % ranks);
        return new Placement(
                experts,
                IntStream.range(0, ranks)
                        .mapToObj(rank -> IntStream.range(firstOf.applyAsInt(rank), firstOf.applyAsInt(rank + 1))
                                .toArray())
                        .toArray(int[][]::new));
    }

    /** Expert {@code e} on rank {@code rankOfExpert[e]}, and a rank's in the order of their ids. It may hold none. */
    public static Placement ofTable(int ranks, int[] rankOfExpert) {
        Require.nonNull(rankOfExpert, "rankOfExpert");
        checkSizes(ranks, rankOfExpert.length);
        for (int expert = 0; expert < rankOfExpert.length; expert++) {
            if (rankOfExpert[expert] < 0 || rankOfExpert[expert] >= ranks) {
                throw new IllegalArgumentException("expert " + expert + " is placed on rank " + rankOfExpert[expert]
                        + ", but there are " + ranks + " ranks; use 0 to " + (ranks - 1));
            }
        }
        return new Placement(
                rankOfExpert.length,
                IntStream.range(0, ranks)
                        .mapToObj(rank -> IntStream.range(0, rankOfExpert.length)
                                .filter(expert -> rankOfExpert[expert] == rank)
                                .toArray())
                        .toArray(int[][]::new));
    }

    /** Expert {@code expertOfSlot[r][s]} in slot {@code s} of rank {@code r}; -1 is none. */
    public static Placement ofSlots(int experts, int[][] expertOfSlot) {
        Require.noNulls(expertOfSlot, "expertOfSlot");
        checkSizes(expertOfSlot.length, experts);
        return new Placement(
                experts, Arrays.stream(expertOfSlot).map(int[]::clone).toArray(int[][]::new));
    }

    private static void checkSizes(int ranks, int experts) {
        Limit.RANKS.check(ranks);
        Limit.EXPERTS.check(experts);
    }

    /** With this many more slots in all, which are empty. Each goes to the rank that has the fewest. */
    public Placement withSpareSlots(int count) {
        int[] sizes =
                Arrays.stream(expertOfSlot).mapToInt(slots -> slots.length).toArray();
        for (int added = 0; added < Limit.SPARE_SLOTS.check(count); added++) {
            int fewest =
                    IntStream.range(0, ranks()).reduce(0, (first, next) -> sizes[next] < sizes[first] ? next : first);
            sizes[fewest]++;
        }
        return map((rank, slot) -> slot < expertOfSlot[rank].length ? expertOfSlot[rank][slot] : NONE, sizes);
    }

    /** With the slots of these ranks empty. An expert that was only there becomes {@link #unplaced}. */
    public Placement without(Set<Integer> ranks) {
        Require.nonNull(ranks, "ranks");
        return map(
                (rank, slot) -> ranks.contains(rank) ? NONE : expertOfSlot[rank][slot],
                Arrays.stream(expertOfSlot).mapToInt(slots -> slots.length).toArray());
    }

    private Placement map(IntBinaryOperator expertAt, int[] sizes) {
        int[][] table = new int[ranks()][];
        Arrays.setAll(table, rank -> IntStream.range(0, sizes[rank])
                .map(slot -> expertAt.applyAsInt(rank, slot))
                .toArray());
        return new Placement(experts(), table);
    }

    /** How many there are, including any with no expert. */
    public int ranks() {
        return expertOfSlot.length;
    }

    /** How many there are, over all ranks. */
    public int experts() {
        return rankOfExpert.length;
    }

    /** How many there are, over all ranks. */
    public int slots() {
        return Arrays.stream(expertOfSlot).mapToInt(slots -> slots.length).sum();
    }

    /** The lowest rank that hosts the expert of this global id; -1 if it is unplaced. */
    public int rankOf(int expert) {
        return rankOfExpert[expert];
    }

    /** The expert's first slot on that rank. */
    public int localIndexOf(int expert) {
        return localIndex[expert];
    }

    /** The global ids of a rank's experts, by slot. That of an empty one is -1. */
    public int[] expertsOn(int rank) {
        return expertOfSlot[Objects.checkIndex(rank, ranks())].clone();
    }

    /**
     * The experts that have no slot, and so add nothing to their tokens, as those of a masked rank do. Only a group
     * with masking may have any.
     */
    public List<Integer> unplaced() {
        return IntStream.range(0, experts())
                .filter(expert -> rankOf(expert) == NONE)
                .boxed()
                .toList();
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Placement that
                && experts() == that.experts()
                && Arrays.deepEquals(expertOfSlot, that.expertOfSlot);
    }

    @Override
    public int hashCode() {
        return 31 * Arrays.deepHashCode(expertOfSlot) + experts();
    }

    @Override
    public String toString() {
        return experts() + " experts" + (slots() == experts() ? "" : " in " + slots() + " slots") + " on " + ranks()
                + " ranks";
    }
}
