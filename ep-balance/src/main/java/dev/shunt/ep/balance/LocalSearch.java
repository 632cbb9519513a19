package dev.shunt.ep.balance;

import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.Arrays;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Takes load off the busiest ranks, each time by the change that gains the most for what it moves. */
final class LocalSearch {
    // Of the imbalance. A later placement must be better by this much to be worth its further moves.
    private static final double LEAST_IMPROVEMENT = 1e-3;
    // Of the excess. Less may be no more than rounding.
    private static final double LEAST_GAIN = 1e-8;
    // Keeps a change that moves nothing from being worth infinitely much.
    private static final double LEAST_COST = 0.25;

    private final SlotTable table;
    private final int leastReplicas;
    private @Nullable Change best;

    /** Puts an expert in a slot, and perhaps another in a second. */
    private record Change(int slot, int expert, int otherSlot, int otherExpert, double worth) {}

    LocalSearch(SlotTable table, int leastReplicas) {
        this.table = table;
        this.leastReplicas = leastReplicas;
    }

    int[][] run(double tolerance) {
        int[][] kept = table.toTable();
        double keptImbalance = table.imbalance();
        for (int step = 0; keptImbalance > tolerance && step < table.usableSlots() && improve(); step++) {
            if (table.imbalance() <= Math.max(tolerance, keptImbalance - LEAST_IMPROVEMENT)) {
                kept = table.toTable();
                keptImbalance = table.imbalance();
            }
        }
        return kept;
    }

    private boolean improve() {
        boolean[] spare = new boolean[table.usableSlots()];
        for (int slot = 0; slot < spare.length; slot++) {
            spare[slot] = Coverage.isSpare(table, slot, leastReplicas);
        }
        best = null;
        for (int rank : table.busyRanks()) {
            for (int slot : table.slotsOn(rank)) {
                relieve(slot, spare);
            }
            Change chosen = best;
            if (chosen != null) {
                table.put(chosen.slot, chosen.expert);
                table.put(chosen.otherSlot, chosen.otherExpert);
                return true;
            }
        }
        return false;
    }

    /** Tries every way to take some of a slot's load off its rank. */
    private void relieve(int slot, boolean[] spare) {
        int expert = table.expertIn(slot);
        if (expert == Slots.EMPTY) {
            return;
        }
        if (spare[slot]) {
            consider(slot, Slots.EMPTY, slot, Slots.EMPTY);
        }
        for (int other = 0; other < spare.length; other++) {
            int theirs = table.expertIn(other);
            if (table.holds(table.rankOf(other), expert)) {
                continue;
            }
            if (spare[other]) {
                consider(other, expert, other, expert); // a replica
                consider(other, expert, slot, Slots.EMPTY); // a move
            }
            if (theirs != Slots.EMPTY && !table.holds(table.rankOf(slot), theirs)) {
                consider(other, expert, slot, theirs); // a swap
            }
        }
    }

    private void consider(int slot, int expert, int otherSlot, int otherExpert) {
        double excess = table.excess();
        int[] affected = {table.expertIn(slot), table.expertIn(otherSlot)};
        long[] nodes = nodesOf(affected);
        double cost = extraCost(slot, expert) + (otherSlot == slot ? 0 : extraCost(otherSlot, otherExpert));
        int former = table.put(slot, expert);
        int otherFormer = table.put(otherSlot, otherExpert);
        double gain = excess - table.excess();
        double worth = gain / Math.max(cost, LEAST_COST);
        if (gain > LEAST_GAIN && (best == null || worth > best.worth) && staysApart(affected, nodes)) {
            best = new Change(slot, expert, otherSlot, otherExpert, worth);
        }
        table.put(otherSlot, otherFormer);
        table.put(slot, former);
    }

    private double extraCost(int slot, int expert) {
        return table.costOf(slot, expert) - table.costOf(slot, table.expertIn(slot));
    }

    private long[] nodesOf(int[] experts) {
        return leastReplicas == 1
                ? new long[0]
                : Arrays.stream(experts)
                        .mapToLong(expert ->
                                expert == Slots.EMPTY ? 0 : Math.min(leastReplicas, Coverage.nodesOf(table, expert)))
                        .toArray();
    }

    /** Whether replicas that are there to outlive a loss are still on as many nodes. */
    private boolean staysApart(int[] experts, long[] nodesBefore) {
        long[] nodes = nodesOf(experts);
        return IntStream.range(0, nodes.length).allMatch(index -> nodes[index] >= nodesBefore[index]);
    }
}
