package dev.shunt.ep.kernels.internal.args;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.kernels.internal.shape.RankRoles;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A group's senders, in device memory.
 *
 * @param senders the ranks that send
 * @param senderIndices each rank's place among those
 * @param stagingParts see {@link RankRoles#stagingParts}
 */
public record SenderTables(long senders, long senderIndices, long stagingParts) {
    public static SenderTables upload(CommunicatorImpl comm, EpConfig config, Cleanup owner) {
        RankRoles roles = RankRoles.of(config, config.placement(comm.size()));
        Backend device = comm.device();
        return new SenderTables(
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
