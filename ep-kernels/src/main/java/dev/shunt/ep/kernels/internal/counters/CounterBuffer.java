package dev.shunt.ep.kernels.internal.counters;

import dev.shunt.comm.internal.failure.WaitCounters;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.config.Placement;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A group's counters. Kernels add to them in device memory, and {@link CountersKernel} copies them to where the host
 * reads.
 *
 * <pre>
 * | waits [R] | bytes [R] | rows [E] |
 * </pre>
 */
public final class CounterBuffer {
    private final Placement placement;
    private final int rank;

    final long bytesOffset;

    final int totalBytes;
    final long address;
    final long shown;

    /** Has {@code guard} count its waits here, so it must come before any kernel is bound. */
    public CounterBuffer(Backend device, int rank, Placement placement, WaitGuard guard, Cleanup owner) {
        this.placement = placement;
        this.rank = rank;
        int ranks = placement.ranks();
        bytesOffset = (long) ranks * WaitCounters.STRUCT.bytes();
        totalBytes = (int) bytesOffset + (ranks + placement.experts()) * Long.BYTES;
        address =
                owner.add(device.allocateBytes(totalBytes), Allocation::release).address();
        shown = owner.add(device.allocateMapped(totalBytes), Allocation::release)
                .address();

        device.fill(address, totalBytes, (byte) 0);
        guard.countWaitsIn(new WaitCounters(address));
    }

    /** By global id. Like the next two, it makes no CUDA call. */
    public List<Long> rows() {
        return IntStream.range(0, placement.experts())
                .mapToObj(expert -> HostMemory.loadAcquire(shown + offsetOf(placement.ranks() + expert)))
                .toList();
    }

    /** By peer. */
    public List<Long> bytes() {
        return IntStream.range(0, placement.ranks())
                .mapToObj(peer -> HostMemory.loadAcquire(shown + offsetOf(peer)))
                .toList();
    }

    /** By peer. A GPU's blocks also wait for one another, which says nothing of the ranks. */
    public List<Duration> waited() {
        return IntStream.range(0, placement.ranks())
                .mapToObj(peer -> peer == rank ? Duration.ZERO : new WaitCounters(shown).total(peer))
                .toList();
    }

    private long offsetOf(int counter) {
        return bytesOffset + (long) counter * Long.BYTES;
    }
}
