package dev.shunt.device.internal;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Puts off freeing GPU memory while ranks of this process may be waiting on one another.
 *
 * <p>{@code cuMemFree} blocks while any kernel spins. If that kernel waits for the very rank that is freeing, both
 * stand until the deadline. So ranks that share a process hold the reclaimer, and frees wait for a moment when all of
 * them are known to be idle.
 */
public final class DeferredFrees {
    private static final Map<Object, Integer> HOLDS = new HashMap<>();
    private static final List<Runnable> DEFERRED = new ArrayList<>();

    private DeferredFrees() {}

    /** Runs {@code free} now if that is safe, and otherwise later. */
    public static void submit(Runnable free) {
        synchronized (HOLDS) {
            if (!HOLDS.isEmpty()) {
                DEFERRED.add(free);
                return;
            }
        }
        free.run();
    }

    /** Says that kernels of {@code commId}, a set of ranks, may from now on wait on one another. */
    public static void hold(Object commId) {
        synchronized (HOLDS) {
            HOLDS.merge(commId, 1, Integer::sum);
        }
    }

    public static void release(Object commId) {
        List<Runnable> due;
        synchronized (HOLDS) {
            HOLDS.computeIfPresent(commId, (unused, count) -> count == 1 ? null : count - 1);
            due = takeIf(HOLDS.isEmpty());
        }
        due.forEach(Runnable::run);
    }

    /** Frees what was put off, unless another communicator is at work. No rank of {@code commId} may be waiting. */
    public static void drain(Object commId) {
        List<Runnable> due;
        synchronized (HOLDS) {
            due = takeIf(HOLDS.size() == (HOLDS.containsKey(commId) ? 1 : 0));
        }
        due.forEach(Runnable::run);
    }

    private static List<Runnable> takeIf(boolean safe) {
        if (!safe) {
            return List.of();
        }
        List<Runnable> due = List.copyOf(DEFERRED);
        DEFERRED.clear();
        return due;
    }
}
