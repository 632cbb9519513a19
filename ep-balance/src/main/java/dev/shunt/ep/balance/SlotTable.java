package dev.shunt.ep.balance;

import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

/** A placement that is being changed, with each rank's load. Slots are numbered through the ranks that may be used. */
final class SlotTable {
    private final Placement start;
    private final List<Integer> nodeOfRank;
    private final int[] ranks;
    private final int[] rankOfSlot;
    private final int[] firstSlot;
    private final int[] startingExpert;
    private final int[] expertOfSlot;
    private final double[] loadOfExpert;
    private final double[] loadOfRank;
    private final List<List<Integer>> slotsOfExpert = new ArrayList<>();
    private final List<Set<Integer>> startingNodes = new ArrayList<>();
    private final double mean;
    private double excess;

    SlotTable(Placement start, List<Long> loads, List<Integer> nodeOfRank, Set<Integer> usable) {
        this.start = start;
        this.nodeOfRank = nodeOfRank;
        ranks = usable.stream()
                .mapToInt(Integer::intValue)
                .filter(rank -> start.expertsOn(rank).length > 0)
                .sorted()
                .toArray();
        rankOfSlot = Arrays.stream(ranks)
                .flatMap(rank -> Arrays.stream(start.expertsOn(rank)).map(expert -> rank))
                .toArray();
        startingExpert = Arrays.stream(ranks)
                .flatMap(rank -> Arrays.stream(start.expertsOn(rank)))
                .toArray();
        firstSlot = new int[start.ranks()];
        for (int slot = rankOfSlot.length - 1; slot >= 0; slot--) {
            firstSlot[rankOfSlot[slot]] = slot;
        }
        loadOfExpert = loads.stream().mapToDouble(Long::doubleValue).toArray();
        loadOfRank = new double[start.ranks()];
        mean = Arrays.stream(loadOfExpert).sum() / Math.max(1, ranks.length);
        loads.forEach(load -> {
            slotsOfExpert.add(new ArrayList<>());
            startingNodes.add(new HashSet<>());
        });
        for (int rank = 0; rank < start.ranks(); rank++) {
            for (int expert : start.expertsOn(rank)) {
                if (expert != Slots.EMPTY) {
                    startingNodes.get(expert).add(nodeOfRank.get(rank));
                }
            }
        }
        expertOfSlot = new int[rankOfSlot.length];
        Arrays.fill(expertOfSlot, Slots.EMPTY);
        IntStream.range(0, usableSlots()).forEach(slot -> put(slot, startingExpert[slot]));
    }

    int usableSlots() {
        return expertOfSlot.length;
    }

    int usableRanks() {
        return ranks.length;
    }

    int experts() {
        return loadOfExpert.length;
    }

    int expertIn(int slot) {
        return expertOfSlot[slot];
    }

    int rankOf(int slot) {
        return rankOfSlot[slot];
    }

    int nodeOf(int slot) {
        return nodeOfRank.get(rankOfSlot[slot]);
    }

    /** Its replicas. */
    List<Integer> slotsOf(int expert) {
        return slotsOfExpert.get(expert);
    }

    double loadOfExpert(int expert) {
        return loadOfExpert[expert];
    }

    double loadOfRank(int rank) {
        return loadOfRank[rank];
    }

    /** Those whose load is above the mean, the busiest first. */
    List<Integer> busyRanks() {
        return Arrays.stream(ranks)
                .filter(rank -> loadOfRank[rank] > mean)
                .boxed()
                .sorted(Comparator.comparingDouble(rank -> -loadOfRank[rank]))
                .toList();
    }

    int[] slotsOn(int rank) {
        return IntStream.range(firstSlot[rank], firstSlot[rank] + start.expertsOn(rank).length)
                .toArray();
    }

    boolean holds(int rank, int expert) {
        for (int slot : slotsOf(expert)) {
            if (rankOfSlot[slot] == rank) {
                return true;
            }
        }
        return false;
    }

    double imbalance() {
        return mean == 0 ? 1 : Arrays.stream(loadOfRank).max().orElseThrow() / mean;
    }

    /** The sum of the squares of the ranks' loads above the mean. Unlike the greatest, it shows every step forward. */
    double excess() {
        return excess;
    }

    /** What it takes to have an expert in a slot: nothing if it began there, and more from another node. */
    double costOf(int slot, int expert) {
        if (expert == Slots.EMPTY || expert == startingExpert[slot]) {
            return 0;
        }
        return startingNodes.get(expert).contains(nodeOf(slot)) ? 1 : 2;
    }

    /** Returns the expert that was there. */
    int put(int slot, int expert) {
        int former = expertOfSlot[slot];
        if (former != Slots.EMPTY) {
            spread(former, -1);
            slotsOf(former).remove((Integer) slot);
            spread(former, 1);
        }
        expertOfSlot[slot] = expert;
        if (expert != Slots.EMPTY) {
            spread(expert, -1);
            slotsOf(expert).add(slot);
            spread(expert, 1);
        }
        return former;
    }

    /** As {@code [rank][slot]}. */
    int[][] toTable() {
        int[][] table = Slots.of(start);
        Arrays.stream(table).forEach(slots -> Arrays.fill(slots, Slots.EMPTY));
        for (int slot = 0; slot < usableSlots(); slot++) {
            table[rankOfSlot[slot]][slot - firstSlot[rankOfSlot[slot]]] = expertOfSlot[slot];
        }
        return table;
    }

    private void spread(int expert, int sign) {
        List<Integer> slots = slotsOf(expert);
        for (int index = 0; index < slots.size(); index++) {
            int rank = rankOfSlot[slots.get(index)];
            excess -= excessOf(rank);
            loadOfRank[rank] += sign * loadOfExpert[expert] / slots.size();
            excess += excessOf(rank);
        }
    }

    private double excessOf(int rank) {
        double over = mean == 0 ? 0 : Math.max(0, loadOfRank[rank] / mean - 1);
        return over * over;
    }
}
