package dev.shunt.ep.kernels.internal.args;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.shape.RankRoles;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.stream.IntStream;

/**
 * A group's placement, in device memory.
 *
 * @param routes each expert's {@link Route}
 * @param receivedIds the id that the caller knows each local expert by
 * @param senders the ranks that send
 * @param senderIndices each rank's place among those
 * @param stagingParts see {@link RankRoles#stagingParts}
 */
public record ExpertTables(
        int experts, long routes, long receivedIds, long senders, long senderIndices, long stagingParts) {
    /** The placement, as a kernel's argument. */
    public static final StructLayout PLACEMENT = new StructLayout("shunt::ep::Placement");

    private static final int TABLE = PLACEMENT.int64("table");
    private static final int EXPERTS = PLACEMENT.int32("experts");

    public void writePlacement(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + TABLE, routes).putInt(offset + EXPERTS, experts);
    }

    public static ExpertTables upload(CommunicatorImpl comm, EpConfig config, Cleanup owner) {
        Placement placement = config.placement(comm.size());

        IntStream routes = IntStream.range(0, config.experts()).map(expert -> Route.to(placement, expert));
        int[] own = placement.expertsOn(comm.rank());
        int[] ids = config.expertIds() == ExpertIds.GLOBAL
                ? own
                : IntStream.range(0, own.length).toArray();
        RankRoles roles = RankRoles.of(config, placement);
        Backend device = comm.device();
        return new ExpertTables(
                config.experts(),
                upload(device, routes.toArray(), owner),
                upload(device, ids, owner),
                upload(
                        device,
                        roles.senders().stream().mapToInt(Integer::intValue).toArray(),
                        owner),
                upload(device, roles.senderIndices(comm.size()), owner),
                upload(device, roles.stagingParts(comm.topology().nodeOfRank(), config.masking()), owner));
    }

    private static long upload(Backend backend, int[] values, Cleanup owner) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        bytes.asIntBuffer().put(values);
        long address = owner.add(backend.allocateBytes(bytes.capacity()), Allocation::release)
                .address();
        backend.write(address, bytes);
        return address;
    }
}
