package dev.shunt.ep.balance;

import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Decides how many replicas experts have, before their loads are packed. */
final class Coverage {
    private Coverage() {}

    /** Round by round, so that no expert has a second replica while another has none. */
    static void ensure(SlotTable table, int leastReplicas) {
        List<Integer> hottestFirst = IntStream.range(0, table.experts())
                .boxed()
                .sorted(Comparator.comparingDouble(expert -> -table.loadOfExpert(expert)))
                .toList();
        boolean anyHas = true;
        for (int wanted = 1; wanted <= leastReplicas && anyHas; wanted++) {
            anyHas = false;
            for (int expert : hottestFirst) {
                if (ranksOf(table, expert) == wanted - 1) {
                    addReplica(table, expert, wanted);
                }
                anyHas |= ranksOf(table, expert) >= wanted;
            }
        }
    }

    /** Deals all the spare slots out, each to the expert whose replicas have the most load. */
    static void replicateHottest(SlotTable table, int leastReplicas) {
        int[] counts = new int[table.experts()];
        Arrays.setAll(counts, expert -> (int) Math.min(leastReplicas, ranksOf(table, expert)));
        for (int spare = table.usableSlots() - Arrays.stream(counts).sum(); spare > 0; spare--) {
            IntStream.range(0, counts.length)
                    .filter(expert -> counts[expert] < table.usableRanks() && table.loadOfExpert(expert) > 0)
                    .boxed()
                    .max(Comparator.comparingDouble(expert -> table.loadOfExpert(expert) / counts[expert]))
                    .ifPresent(expert -> counts[expert]++);
        }
        for (int slot = 0; slot < table.usableSlots(); slot++) {
            if (table.expertIn(slot) != Slots.EMPTY && isSpare(table, slot, counts[table.expertIn(slot)])) {
                table.put(slot, Slots.EMPTY);
            }
        }
        for (int expert = 0; expert < counts.length; expert++) {
            for (long has = ranksOf(table, expert); has < counts[expert]; has++) {
                addReplica(table, expert, Integer.MAX_VALUE);
            }
        }
    }

    /** Whether a slot can be given up without leaving its expert on fewer than {@code wanted} ranks. */
    static boolean isSpare(SlotTable table, int slot, int wanted) {
        int expert = table.expertIn(slot);
        if (expert == Slots.EMPTY || table.slotsOf(expert).size() == 1) {
            return expert == Slots.EMPTY;
        }
        return ranksOf(table, expert) > wanted
                || table.slotsOf(expert).stream()
                        .anyMatch(other -> other != slot && table.rankOf(other) == table.rankOf(slot));
    }

    static long nodesOf(SlotTable table, int expert) {
        return table.slotsOf(expert).stream().map(table::nodeOf).distinct().count();
    }

    private static long ranksOf(SlotTable table, int expert) {
        return table.slotsOf(expert).stream().map(table::rankOf).distinct().count();
    }

    private static void addReplica(SlotTable table, int expert, int wanted) {
        Set<Integer> nodes = table.slotsOf(expert).stream().map(table::nodeOf).collect(Collectors.toSet());
        List<Integer> spare = IntStream.range(0, table.usableSlots())
                .filter(slot -> isSpare(table, slot, wanted))
                .boxed()
                .sorted(Comparator.<Integer, Boolean>comparing(slot -> nodes.contains(table.nodeOf(slot)))
                        .thenComparing(slot -> table.expertIn(slot) != Slots.EMPTY)
                        .thenComparingDouble(slot -> table.costOf(slot, expert))
                        .thenComparingDouble(slot -> table.loadOfRank(table.rankOf(slot))))
                .toList();
        spare.stream()
                .filter(slot -> !table.holds(table.rankOf(slot), expert))
                .findFirst()
                .or(() -> spare.stream().findFirst().flatMap(slot -> makeRoom(table, expert, slot)))
                .ifPresent(slot -> table.put(slot, expert));
    }

    /** The spare slot is on a rank that has the expert already, so another moves there, and leaves its own. */
    private static Optional<Integer> makeRoom(SlotTable table, int expert, int spare) {
        Optional<Integer> left = IntStream.range(0, table.usableSlots())
                .filter(slot -> !table.holds(table.rankOf(slot), expert)
                        && !table.holds(table.rankOf(spare), table.expertIn(slot)))
                .boxed()
                .findFirst();
        left.ifPresent(slot -> table.put(spare, table.expertIn(slot)));
        return left;
    }
}
