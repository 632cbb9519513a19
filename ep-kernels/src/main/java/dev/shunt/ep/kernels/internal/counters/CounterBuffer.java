package dev.shunt.ep.kernels.internal.counters;

import dev.shunt.comm.internal.failure.WaitCounters;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.args.Route;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A group's counters. Kernels add to them in device memory, and {@link CountersKernel} copies them to where the host
 * reads.
 *
 * <pre>
 * | waits [R] | bytes [R] | each rank's first place in rows [R] | rows [E], by rank and then local expert |
 * </pre>
 */
public final class CounterBuffer {
    private final Placement placement;
    private final long[] firstExperts;
    final long bytesOffset;
    final long firstExpertsOffset;
    final long rowsOffset;
    final int totalBytes;
    final long address;
    final long shown;

    /** Has {@code guard} count its waits here, so it must come before any kernel is bound. */
    public CounterBuffer(Backend device, Placement placement, WaitGuard guard, Cleanup owner) {
        this.placement = placement;
        int ranks = placement.ranks();
        bytesOffset = (long) ranks * WaitCounters.STRUCT.bytes();
        firstExpertsOffset = bytesOffset + (long) ranks * Long.BYTES;
        rowsOffset = firstExpertsOffset + (long) ranks * Long.BYTES;
        totalBytes = (int) rowsOffset + placement.experts() * Long.BYTES;
        address =
                owner.add(device.allocateBytes(totalBytes), Allocation::release).address();
        shown = owner.add(device.allocateMapped(totalBytes), Allocation::release)
                .address();

        firstExperts = new long[ranks];
        ByteBuffer empty = ByteBuffer.allocate(totalBytes).order(ByteOrder.LITTLE_ENDIAN);
        for (int rank = 1; rank < ranks; rank++) {
            firstExperts[rank] = firstExperts[rank - 1] + placement.expertsOn(rank - 1).length;
            empty.putLong((int) firstExpertsOffset + rank * Long.BYTES, firstExperts[rank]);
        }
        device.write(address, empty);
        guard.countWaitsIn(new WaitCounters(address));
    }

    /** By global id. Like the next two, it makes no CUDA call. */
    public List<Long> rows() {
        return IntStream.range(0, placement.experts())
                .mapToObj(expert -> HostMemory.loadAcquire(shown + rowOffsetOf(Route.to(placement, expert))))
                .toList();
    }

    /** By peer. */
    public List<Long> bytes() {
        return IntStream.range(0, placement.ranks())
                .mapToObj(peer -> HostMemory.loadAcquire(shown + bytesOffsetOf(peer)))
                .toList();
    }

    /** By peer. */
    public List<Duration> waited() {
        return IntStream.range(0, placement.ranks())
                .mapToObj(new WaitCounters(shown)::total)
                .toList();
    }

    long rowOffsetOf(int route) {
        return rowsOffset + (firstExperts[Route.rank(route)] + Route.localExpert(route)) * Long.BYTES;
    }

    long bytesOffsetOf(int peer) {
        return bytesOffset + (long) peer * Long.BYTES;
    }
}
