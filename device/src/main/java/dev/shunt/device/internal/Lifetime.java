package dev.shunt.device.internal;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * The one rule of ownership. A thing is open until it, or what it is a view of, has been closed. Closing ends that at
 * once, but the memory is freed only when nothing retains it: no call in progress on any thread, and no window.
 */
public final class Lifetime {
    private static final ThreadLocal<List<Lifetime>> IN_USE = ThreadLocal.withInitial(() -> new ArrayList<>(64));

    private final Object owner;
    private final @Nullable Lifetime viewed;
    private final @Nullable Runnable free;
    private final AtomicBoolean ended = new AtomicBoolean();
    private final AtomicInteger references = new AtomicInteger(1);

    private volatile boolean asleep;

    /** {@code owner} is what an error calls it. */
    public Lifetime(Object owner, @Nullable Lifetime viewed, @Nullable Runnable free) {
        this.owner = owner;
        this.viewed = viewed;
        this.free = free;
    }

    public boolean hasEnded() {
        return ended.get() || (viewed != null && viewed.hasEnded());
    }

    /** Whether its owner has given its memory back for a time. */
    public boolean isAsleep() {
        return asleep;
    }

    public void setAsleep(boolean value) {
        asleep = value;
    }

    /** True only the first time. */
    public boolean end() {
        boolean first = !ended.getAndSet(true);
        if (first) {
            release();
        }
        return first;
    }

    /** For a call that is about to touch the memory, and then calls {@link #endCall}. False if it must not. */
    public boolean use() {
        Capture.recordUse(this);
        if (hasEnded()) {
            return false;
        }
        for (Lifetime link = this; link != null; link = link.viewed) {
            if (link.free != null) {
                if (!link.addReference()) {
                    return false;
                }
                IN_USE.get().add(link);
            }
        }
        return true;
    }

    /** Lets go of all that this thread has used. It allocates nothing, unless one of them has been closed meanwhile. */
    public static void endCall() {
        List<Lifetime> used = IN_USE.get();
        while (!used.isEmpty()) {
            used.remove(used.size() - 1).release();
        }
    }

    /** Keeps the memory until {@code holder} is cleaned up. False if it has been closed. */
    public boolean retainFor(Cleanup holder) {
        if (hasEnded() || !addReference()) {
            return false;
        }
        holder.add(this::release);
        return viewed == null || viewed.retainFor(holder);
    }

    /** What was closed, if this has ended. */
    Object closedOwner() {
        return ended.get() || viewed == null ? owner : viewed.closedOwner();
    }

    private boolean addReference() {
        return references.getAndUpdate(count -> count == 0 ? 0 : count + 1) != 0;
    }

    private void release() {
        if (references.decrementAndGet() == 0 && free != null) {
            free.run();
        }
    }
}
