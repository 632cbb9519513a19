package dev.shunt.device.internal.cuda;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.bytedeco.cuda.global.cudart;

/**
 * The threads that are capturing a stream of one context. CUDA refuses to synchronize a context while any is, and
 * spoils the capture too, so the two take turns.
 */
final class OpenCaptures {
    // A capture that waits for the very thread that waits for it must end in CUDA's error, and not hang.
    private static final long LONGEST_CAPTURE_NS = TimeUnit.SECONDS.toNanos(30);
    // The driver looks for captures only as the call begins. Its kernels may need the graph that is to be captured.
    private static final long ENTRY_NS = TimeUnit.MILLISECONDS.toNanos(200);

    private final List<Thread> capturing = new ArrayList<>();
    private int synchronizing;

    <T> T during(Supplier<T> capture) {
        synchronized (this) {
            await(() -> synchronizing == 0, ENTRY_NS);
            capturing.add(Thread.currentThread());
        }
        try {
            return capture.get();
        } finally {
            synchronized (this) {
                capturing.remove(Thread.currentThread());
                notifyAll();
            }
        }
    }

    /** Returns the driver's status. The context must be current. */
    int synchronizeContext() {
        synchronized (this) {
            await(() -> capturing.isEmpty() || capturing.contains(Thread.currentThread()), LONGEST_CAPTURE_NS);
            synchronizing++;
        }
        try {
            return cudart.cuCtxSynchronize();
        } finally {
            synchronized (this) {
                synchronizing--;
                notifyAll();
            }
        }
    }

    private void await(BooleanSupplier condition, long longestNs) {
        long endNs = System.nanoTime() + longestNs;
        try {
            while (!condition.getAsBoolean() && endNs - System.nanoTime() > 0) {
                TimeUnit.NANOSECONDS.timedWait(this, endNs - System.nanoTime());
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
