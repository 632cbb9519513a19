package dev.shunt.test.harness.stress;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.test.harness.check.Expect;
import java.io.File;
import java.util.Locale;
import java.util.concurrent.locks.LockSupport;

/**
 * What this process holds, for finding leaks.
 *
 * @param allocations Shunt's own, of every kind
 * @param deviceBytes in use on the GPU by any process, less its size; 0 for the host
 * @param nativeBytes in use in the C heap, by the JVM and the driver too; 0 where that cannot be told
 */
public record ResourceUsage(long allocations, long deviceBytes, long nativeBytes, long threads, long descriptors) {
    // The JVM's compilers and the driver keep pools of their own, which grow in steps.
    private static final long POOL_BYTES = 16 << 20;
    // HotSpot frees its compilers' scratch memory, which can be more than that, only every five seconds.
    private static final long SETTLING_NS = 7_000_000_000L;

    /** Lets idle threads and compilations end, and the collector run, first. */
    public static ResourceUsage of(Backend device) {
        System.gc();
        for (long startNs = System.nanoTime(); System.nanoTime() - startNs < SETTLING_NS; ) {
            LockSupport.parkNanos(SETTLING_NS);
        }
        return new ResourceUsage(
                Allocation.live(),
                device.isCuda() ? -device.freeBytes() : 0,
                HeapTotals.bytesInUse().orElse(0),
                Thread.getAllStackTraces().keySet().stream()
                        .filter(thread -> !thread.getName().startsWith("ForkJoinPool"))
                        .count(),
                requireNonNull(new File("/proc/self/fd").list()).length);
    }

    /** Returns the growth since {@code before} in words, or throws it if it shows a leak. */
    public String expectLevelWith(ResourceUsage before) {
        String growth = String.format(
                Locale.ROOT,
                "%+d allocations, %+d kB of device memory, %+d kB of native memory, %+d threads, %+d descriptors",
                allocations - before.allocations,
                (deviceBytes - before.deviceBytes) / 1000,
                (nativeBytes - before.nativeBytes) / 1000,
                threads - before.threads,
                descriptors - before.descriptors);
        Expect.that(
                allocations <= before.allocations
                        && deviceBytes <= before.deviceBytes + POOL_BYTES
                        && nativeBytes <= before.nativeBytes + POOL_BYTES
                        && threads <= before.threads
                        && descriptors <= before.descriptors,
                "nothing leaks, but found " + growth);
        return growth;
    }
}
