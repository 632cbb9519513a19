package dev.shunt.test.harness.ep;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.placement.ReplicaChoice;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.placement.Slots;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Token;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.function.IntBinaryOperator;
import java.util.stream.IntStream;

/**
 * Lets the reference, to which an expert is in one place for good, follow a handle's placement. Each slot is an expert
 * of its own to it, so a row at the wrong replica is a wrong row.
 */
final class SlotNames {
    private final AbstractHandle handle;
    private final Geometry geometry;
    private final Topology topology;
    // By rank and slot.
    private final int[][] names;

    SlotNames(AbstractHandle handle, Topology topology) {
        this.handle = handle;
        this.topology = topology;
        geometry = handle.geometry();
        names = namesIn(geometry.placement());
    }

    /** The rank of each name. */
    static List<Integer> ranksIn(Placement first) {
        int[][] names = namesIn(first);
        Integer[] ranks = new Integer[first.slots()];
        IntStream.range(0, names.length)
                .forEach(rank -> Arrays.stream(names[rank]).forEach(name -> ranks[name] = rank));
        return List.of(ranks);
    }

    /** With each id replaced by the slot that it goes to, while some ranks are masked. */
    Batch resolve(Batch batch, Set<Integer> masked) {
        return new Batch(IntStream.range(0, names.length)
                .mapToObj(rank -> {
                    IntBinaryOperator routes = routesOf(rank, masked);
                    List<Token> tokens = batch.of(rank);
                    return IntStream.range(0, tokens.size())
                            .mapToObj(index -> tokens.get(index).withIds(id -> nameOf(id, index, routes)))
                            .toList();
                })
                .toList());
    }

    /** What dispatch calls each of this rank's slots. */
    long receivedId(int rank, int slot) {
        return geometry.config().expertIds() == ExpertIds.GLOBAL
                ? handle.placement().expertsOn(rank)[slot]
                : slot;
    }

    /** Takes a token's index and an expert. */
    IntBinaryOperator routesOf(int rank, Set<Integer> masked) {
        ReplicaChoice choice = PlacementTables.choiceOf(handle.placement(), geometry, topology);
        int ways = handle.binding().placement().ways();
        int[] table = choice.tableOf(rank, ways);
        return (token, expert) -> {
            int route = table[token % ways * geometry.config().experts() + expert];
            boolean stands = !geometry.reroutes() || !masked.contains(Route.rank(route));
            return stands
                    ? route
                    : ReplicaChoice.standIn(choice.replicas()[expert], masked::contains, rank + token % ways);
        };
    }

    private long nameOf(long id, int token, IntBinaryOperator routes) {
        int route = id >= 0 && id < geometry.config().experts() ? routes.applyAsInt(token, (int) id) : Route.NONE;
        return route == Route.NONE ? -1 : names[Route.rank(route)][Route.localExpert(route)];
    }

    // The experts that start there, if those are one to a slot and in order.
    private static int[][] namesIn(Placement first) {
        int[][] names = Slots.of(first);
        boolean plain = first.slots() == first.experts()
                && first.unplaced().isEmpty()
                && Arrays.stream(names)
                        .allMatch(slots -> Arrays.equals(
                                slots, Arrays.stream(slots).sorted().toArray()));
        int next = 0;
        for (int[] slots : plain ? new int[0][] : names) {
            for (int slot = 0; slot < slots.length; slot++) {
                slots[slot] = next++;
            }
        }
        return names;
    }
}
