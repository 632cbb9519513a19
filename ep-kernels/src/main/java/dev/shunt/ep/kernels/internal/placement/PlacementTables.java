package dev.shunt.ep.kernels.internal.placement;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A handle's placement and counters, in its own device memory, where they are rewritten in place.
 *
 * <pre>
 * | choices [ways][E] | received ids [L] | first slot of each rank | expert of each slot | bytes [R] | rows [E] |
 * | preferred choices [ways][E] | each expert's first replica [E + 1] | replicas | avoided [R] |
 * </pre>
 *
 * Choices and replicas are {@link Route}s. The second line is for {@code ep/reroute.cuh}. Each field is an address.
 */
public record PlacementTables(
        int experts,
        int ways,
        long choices,
        long receivedIds,
        long firstSlots,
        long expertOfSlot,
        long counters,
        long preferred,
        long firstReplicas,
        long replicas,
        long avoided,
        long end) {
    /** The choices, as a kernel's argument. */
    public static final StructLayout ARGUMENT = new StructLayout("shunt::ep::Placement");

    private static final int TABLE = ARGUMENT.int64("table");
    private static final int EXPERTS = ARGUMENT.int32("experts");
    private static final int WAY_MASK = ARGUMENT.int32("wayMask");

    public static PlacementTables at(long address, Geometry geometry) {
        int experts = geometry.config().experts();
        int ways = geometry.hasSpareSlots() ? ReplicaChoice.WAYS : 1;
        long slots = words(geometry.placement().slots());
        long receivedIds = address + words(ways * experts);
        long firstSlots = receivedIds + words(Collections.max(Slots.countsOf(geometry.placement())));
        long expertOfSlot = firstSlots + words(geometry.ranks());
        long counters = expertOfSlot + slots;
        long preferred = counters + words(2 * (geometry.ranks() + experts));
        long firstReplicas = preferred + words(ways * experts);
        long replicas = firstReplicas + words(experts + 1);
        long avoided = replicas + slots;
        return new PlacementTables(
                experts,
                ways,
                address,
                receivedIds,
                firstSlots,
                expertOfSlot,
                counters,
                preferred,
                firstReplicas,
                replicas,
                avoided,
                geometry.reroutes() ? avoided + words(geometry.ranks()) : preferred);
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments
                .putLong(offset + TABLE, choices)
                .putInt(offset + EXPERTS, experts)
                .putInt(offset + WAY_MASK, ways - 1);
    }

    /** For host kernels. */
    public int routeOf(int token, int expert) {
        return HostMemory.getInt(choices + ((long) (token % ways) * experts + expert) * Integer.BYTES);
    }

    /** No kernel of the handle may be running. */
    public void upload(Placement placement, Geometry geometry, CommunicatorImpl comm) {
        Backend device = comm.device();
        ReplicaChoice choice = choiceOf(placement, geometry, comm.topology());
        int[] table = choice.tableOf(comm.rank(), ways);
        int[] own = placement.expertsOn(comm.rank());
        write(device, choices, table);
        write(
                device,
                receivedIds,
                geometry.config().expertIds() == ExpertIds.GLOBAL
                        ? own
                        : IntStream.range(0, own.length).toArray());
        write(device, firstSlots, Arrays.copyOf(startsOf(Slots.of(placement)), placement.ranks()));
        write(device, expertOfSlot, Slots.flatten(placement));
        if (geometry.reroutes()) {
            write(device, preferred, table);
            write(device, firstReplicas, startsOf(choice.replicas()));
            write(
                    device,
                    replicas,
                    Arrays.stream(choice.replicas())
                            .flatMapToInt(Arrays::stream)
                            .toArray());
            write(device, avoided, new int[placement.ranks()]);
        }
    }

    /** Among the senders that are there. */
    public static ReplicaChoice choiceOf(Placement placement, Geometry geometry, Topology topology) {
        List<Integer> all = geometry.roles().senders();
        List<Integer> present =
                all.stream().filter(rank -> !topology.isVacant(rank)).toList();
        return new ReplicaChoice(placement, present.isEmpty() ? all : present, geometry.nodeOfRank());
    }

    private static int[] startsOf(int[][] lists) {
        int[] starts = new int[lists.length + 1];
        IntStream.range(0, lists.length).forEach(index -> starts[index + 1] = starts[index] + lists[index].length);
        return starts;
    }

    private static void write(Backend device, long address, int[] values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        bytes.asIntBuffer().put(values);
        device.write(address, bytes);
    }

    private static long words(int count) {
        return Sizes.roundUp((long) count * Integer.BYTES, Backend.ALIGNMENT);
    }
}
