package dev.shunt.device.internal;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * Whether something that owns memory is still open. A graph remembers the lifetimes that were used as it was captured,
 * so that replaying it after one has ended throws, instead of touching freed memory.
 */
public final class Lifetime {
    private static final ThreadLocal<@Nullable Set<Lifetime>> CAPTURED = new ThreadLocal<>();

    private final Object owner;
    private final AtomicBoolean ended = new AtomicBoolean();

    /** {@code owner} is what an error calls it. */
    public Lifetime(Object owner) {
        this.owner = owner;
    }

    public boolean hasEnded() {
        return ended.get();
    }

    /** True only the first time. */
    public boolean end() {
        return !ended.getAndSet(true);
    }

    /** For a call that is about to enqueue work on the memory. False if it must not. */
    public boolean use() {
        Set<Lifetime> captured = CAPTURED.get();
        if (captured != null) {
            captured.add(this);
        }
        return !hasEnded();
    }

    /** Runs a capture's work, and returns what it used. */
    public static List<Lifetime> usedBy(Runnable work) {
        Set<Lifetime> outer = CAPTURED.get();
        Set<Lifetime> used = new HashSet<>();
        CAPTURED.set(used);
        try {
            work.run();
        } finally {
            CAPTURED.set(outer);
        }
        return List.copyOf(used);
    }

    /** Before each launch of a graph. Allocates nothing. */
    public static void useAll(List<Lifetime> lifetimes) {
        for (int i = 0; i < lifetimes.size(); i++) {
            if (!lifetimes.get(i).use()) {
                throw new IllegalStateException("the graph uses " + lifetimes.get(i).owner
                        + ", which has been closed since it was captured; capture it again");
            }
        }
    }
}
