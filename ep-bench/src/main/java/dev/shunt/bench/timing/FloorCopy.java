package dev.shunt.bench.timing;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.test.harness.check.Noise;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A plain copy that reads and writes as many bytes as the ranks say they must. Ranks that share a GPU make one copy on
 * all of it; on the host each copies its own.
 */
public final class FloorCopy implements AutoCloseable {
    private final Stream stream;
    private final boolean copies;
    private final Copy copy;
    private final Tensor from;
    private final Tensor to;

    /** Collective. */
    public FloorCopy(Timer timer, long movedBytes) {
        CommunicatorImpl comm = timer.comm();
        Backend device = comm.device();
        stream = timer.stream();
        List<PeerInfo> members = comm.topology().members();
        long copier = device.isCuda()
                ? IntStream.range(0, comm.size())
                        .filter(rank -> members.get(rank).sharesDeviceWith(members.get(comm.rank())))
                        .findFirst()
                        .orElseThrow()
                : comm.rank();
        copies = copier == comm.rank();
        long bytes = Copy.bufferBytes(timer.gather(new long[] {copier, movedBytes}).stream()
                .filter(rank -> rank[0] == comm.rank())
                .mapToLong(rank -> rank[1])
                .sum());
        copy = comm.collectives().together("the floor", () -> new Copy(device));
        from = device.allocate(DType.UINT8, bytes);
        to = device.allocate(DType.UINT8, bytes);
        Noise.ANY.fill(from, stream);
    }

    public void enqueue() {
        if (copies) {
            copy.enqueue(from, to, stream);
        }
    }

    @Override
    public void close() {
        from.close();
        to.close();
    }
}
