package dev.shunt.comm.internal.signal;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.host.HostMemory;

/**
 * How high throughput's host kernels give an operation up, with masking. The device half is in
 * {@code comm/signals.cuh}, and {@code ht/step_barrier.cuh} describes the protocol.
 */
public final class OperationSkipping {
    private final long window;
    private final WaitGuard guard;

    OperationSkipping(Signals lane) {
        window = lane.window.address();
        guard = lane.guard;
    }

    /** The epoch of the barrier that follows an operation. */
    public static long barrierAfter(long epoch) {
        return (epoch | (SignalLayout.EPOCHS_PER_BARRIER - 1)) + 1;
    }

    public boolean isSkipping() {
        return HostMemory.getLong(window + SignalLayout.SKIPPING) != 0;
    }

    public void setSkipping(boolean skips) {
        HostMemory.putLong(window + SignalLayout.SKIPPING, skips ? 1 : 0);
    }

    /** A digest of the absent ranks. It is 0 before the first barrier. */
    public long view() {
        return HostMemory.getLong(window + SignalLayout.VIEW);
    }

    public void setView(long digest) {
        HostMemory.putLong(window + SignalLayout.VIEW, digest);
    }

    /** {@code slot} is where the peer's signals come. */
    boolean await(long slot, int signal, long value, int peer) {
        long startNs = System.nanoTime();
        long epoch = HostMemory.getLong(window + SignalLayout.EPOCH);
        // A verdict stands only after one more look.
        for (boolean givesUp = false; HostMemory.loadAcquire(slot + signal) < value; ) {
            if (givesUp) {
                setSkipping(true);
                return false;
            }
            guard.hook().idling();
            givesUp = HostMemory.loadAcquire(slot + SignalLayout.DONE) >= barrierAfter(epoch)
                    || guard.isGone(peer)
                    || guard.isAbortedOrInterrupted()
                    || !Deadline.pause(startNs, guard.timeout().toNanos() / 2);
        }
        guard.waits().add(peer, startNs);
        return true;
    }
}
