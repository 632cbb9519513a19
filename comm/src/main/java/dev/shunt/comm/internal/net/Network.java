package dev.shunt.comm.internal.net;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.SleepableMemory;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.util.Map;

/** A communicator's way to its internode peers. */
public interface Network extends AutoCloseable {
    /** The transport, and what it runs on. */
    String describe();

    /** Part of a collective: a zeroed region, which is released when {@code owner} is cleaned up. */
    Region newRegion(String call, long bytes, Cleanup owner);

    /** If it is one-sided: the same, for signals. */
    default Region newSignalRegion(String call, long bytes, Cleanup owner) {
        throw new IllegalStateException(describe() + " is two-sided");
    }

    /**
     * Has a region's device memory given back with {@code memory}'s, if it can be, until {@code owner} is cleaned up.
     */
    default void sleepWith(SleepableMemory memory, Region region, Cleanup owner) {}

    /** Whether kernels write to peers through a {@link Ring}. If not, the stream runs an {@link Exchange} with them. */
    boolean isOneSided();

    /** If it is one-sided: a ring for one lane, which is drained until {@code owner} is cleaned up. */
    default Ring openRing(Backend producer, WaitGuard guard, Cleanup owner) {
        throw new IllegalStateException(describe() + " is two-sided");
    }

    /** If it is not, and part of a collective: an exchange for one lane. */
    default Exchange openExchange(String call, WaitGuard guard, Cleanup owner) {
        throw new IllegalStateException(describe() + " is one-sided");
    }

    /** In an elastic job: the sizes of the regions that some rank has open, by id. Part of a collective. */
    default Map<Integer, Long> regions(String call) {
        return Map.of();
    }

    /** Likewise: connects anew, to the peers that {@code next} has. All hold the same regions, and no kernel runs. */
    default void reconnect(TransportContext next, String call) {
        throw new IllegalStateException(describe() + " is two-sided");
    }

    @Override
    void close();
}
