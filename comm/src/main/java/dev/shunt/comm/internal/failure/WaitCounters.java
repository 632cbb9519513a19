package dev.shunt.comm.internal.failure;

import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.time.Duration;

/**
 * For each peer, how long kernels have waited for it. The device half is {@code WaitCounter} in
 * {@code comm/wait_guard.cuh}.
 */
public record WaitCounters(long address) {
    public static final StructLayout STRUCT = new StructLayout("shunt::WaitCounter");
    private static final int TOTAL_NS = STRUCT.int64("totalNs");

    static {
        STRUCT.int64("untilNs"); // for a GPU, whose waits overlap
    }

    static final WaitCounters UNCOUNTED = new WaitCounters(0);

    /** Of memory that the host can read. */
    public Duration total(int peer) {
        return Duration.ofNanos(HostMemory.loadAcquire(totalOf(peer)));
    }

    /** For host kernels: counts a wait that has just ended. */
    public void add(int peer, long startNs) {
        if (address != 0) {
            HostMemory.putLong(totalOf(peer), HostMemory.getLong(totalOf(peer)) + System.nanoTime() - startNs);
        }
    }

    private long totalOf(int peer) {
        return address + (long) peer * STRUCT.bytes() + TOTAL_NS;
    }
}
