package dev.shunt.bench;

import dev.shunt.comm.internal.Member;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.test.harness.Noise;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A plain copy that reads and writes as many bytes as the ranks say they must. Ranks that share a GPU make one copy on
 * all of it; on the host each copies its own.
 */
final class FloorCopy implements AutoCloseable {
    private final Stream stream;
    private final boolean copies;
    private final Copy copy;
    private final Tensor from;
    private final Tensor to;

    /** Collective. */
    FloorCopy(Timer timer, long movedBytes) {
        Team team = timer.team();
        Backend device = team.device();
        stream = timer.stream();
        List<Member> members = team.topology().members();
        long copier = device.isCuda()
                ? IntStream.range(0, team.size())
                        .filter(rank -> members.get(rank).sharesDeviceWith(members.get(team.rank())))
                        .findFirst()
                        .orElseThrow()
                : team.rank();
        copies = copier == team.rank();
        long bytes = Copy.bufferBytes(timer.gather(new long[] {copier, movedBytes}).stream()
                .filter(rank -> rank[0] == team.rank())
                .mapToLong(rank -> rank[1])
                .sum());
        copy = team.collectives().together("the floor", () -> new Copy(device));
        from = device.allocate(DType.UINT8, bytes);
        to = device.allocate(DType.UINT8, bytes);
        Noise.ANY.fill(from, stream);
    }

    void enqueue() {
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
