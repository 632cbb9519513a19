package dev.shunt.ep.balance;

import dev.shunt.ep.config.Placement;
import dev.shunt.internal.Require;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * A pure function from loads and a placement to a better one. It gives hot experts replicas, and moves as few experts
 * as it finds a way to, within a node if it can. Immutable: each {@code with} method returns a copy.
 */
public final class Balancer {
    private static final double DEFAULT_TOLERANCE = 1.02;
    // Of the imbalance, since that moves more experts.
    private static final double WORTH_STARTING_AGAIN = 0.01;

    private final List<Integer> nodeOfRank;
    private final Set<Integer> ranks;
    private final double tolerance;
    private final int leastReplicas;

    private Balancer(List<Integer> nodeOfRank, Set<Integer> ranks, double tolerance, int leastReplicas) {
        this.nodeOfRank = nodeOfRank;
        this.ranks = ranks;
        this.tolerance = tolerance;
        this.leastReplicas = leastReplicas;
    }

    /** For all the ranks of a job. Those with the same number here are on one node. */
    public static Balancer forNodes(List<Integer> nodeOfRank) {
        Require.nonNull(nodeOfRank, "nodeOfRank").forEach(node -> Require.nonNull(node, "each of nodeOfRank"));
        return new Balancer(
                List.copyOf(nodeOfRank),
                IntStream.range(0, nodeOfRank.size()).boxed().collect(Collectors.toSet()),
                DEFAULT_TOLERANCE,
                1);
    }

    /** Places experts on these ranks alone, and empties the others' slots. */
    public Balancer withRanks(Set<Integer> usable) {
        for (Integer rank : Require.nonNull(usable, "usable")) {
            if (Require.nonNull(rank, "each of usable") < 0 || rank >= nodeOfRank.size()) {
                throw new IllegalArgumentException(
                        "ranks are from 0 to " + (nodeOfRank.size() - 1) + ", but got " + rank);
            }
        }
        return new Balancer(nodeOfRank, Set.copyOf(usable), tolerance, leastReplicas);
    }

    /** Moves nothing more once the {@link #imbalance} is at most this; 1.02 by default. */
    public Balancer withTolerance(double imbalance) {
        if (!(imbalance >= 1)) {
            throw new IllegalArgumentException(
                    "a tolerance is the busiest rank's load over the mean, so at least 1, but got " + imbalance);
        }
        return new Balancer(nodeOfRank, ranks, imbalance, leastReplicas);
    }

    /**
     * Puts each expert on at least this many ranks, as far as the slots go, the hottest first. With 2, losing any one
     * rank loses no expert. Those replicas are on different nodes where that is possible.
     */
    public Balancer withLeastReplicas(int count) {
        if (count < 1) {
            throw new IllegalArgumentException("an expert needs at least 1 replica, but got " + count);
        }
        return new Balancer(nodeOfRank, ranks, tolerance, count);
    }

    /**
     * A placement with the same slots, in which every expert has one.
     *
     * @param loads by expert, over all ranks, in any unit
     */
    public Placement balance(Placement current, List<Long> loads) {
        SlotTable table = tableOf(current, loads);
        if (table.usableSlots() < current.experts()) {
            throw new IllegalArgumentException(
                    "ranks " + new TreeSet<>(ranks) + " have " + table.usableSlots() + " slots, which cannot hold "
                            + current.experts() + " experts; create the group with more spare slots");
        }
        Placement near = search(table);
        if (imbalance(near, loads) <= tolerance) {
            return near;
        }
        // Single changes have stalled, so start again with every spare slot in use.
        table = tableOf(current, loads);
        Coverage.ensure(table, leastReplicas);
        Coverage.replicateHottest(table, leastReplicas);
        Placement far = search(table);
        return imbalance(far, loads) <= Math.max(tolerance, imbalance(near, loads) - WORTH_STARTING_AGAIN) ? far : near;
    }

    private Placement search(SlotTable table) {
        Coverage.ensure(table, leastReplicas);
        return Placement.ofSlots(table.experts(), new LocalSearch(table, leastReplicas).run(tolerance));
    }

    /** The busiest rank's load over the mean, if each expert's replicas share its load evenly. It is 1 with no load. */
    public double imbalance(Placement placement, List<Long> loads) {
        return tableOf(placement, loads).imbalance();
    }

    private SlotTable tableOf(Placement placement, List<Long> loads) {
        Require.nonNull(placement, "placement");
        Require.nonNull(loads, "loads").forEach(load -> Require.nonNull(load, "each of loads"));
        if (placement.ranks() != nodeOfRank.size() || loads.size() != placement.experts()) {
            throw new IllegalArgumentException(
                    "a balancer of " + nodeOfRank.size() + " ranks got " + loads.size() + " loads for a placement of "
                            + placement + "; give it one for each expert, and a node for each rank");
        }
        if (Collections.min(loads) < 0) {
            throw new IllegalArgumentException("no load is negative, but got " + Collections.min(loads));
        }
        return new SlotTable(placement, loads, nodeOfRank, ranks);
    }
}
