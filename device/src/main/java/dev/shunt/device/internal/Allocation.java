package dev.shunt.device.internal;

import dev.shunt.device.ShuntException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/** Memory that is freed when its last holder releases it. */
public final class Allocation {
    private static final AtomicLong LIVE = new AtomicLong();

    private final long address;
    private final long bytes;
    private final Runnable free;
    private final AtomicInteger holders = new AtomicInteger(1);

    public Allocation(long address, long bytes, Runnable free) {
        this.address = address;
        this.bytes = bytes;
        this.free = free;
        LIVE.incrementAndGet();
    }

    /** How many this process has not yet released. */
    public static long live() {
        return LIVE.get();
    }

    public long address() {
        return address;
    }

    public long bytes() {
        return bytes;
    }

    public Allocation retain() {
        if (holders.getAndUpdate(count -> count == 0 ? 0 : count + 1) == 0) {
            throw new ShuntException("the memory has been freed");
        }
        return this;
    }

    public void release() {
        if (holders.decrementAndGet() == 0) {
            LIVE.decrementAndGet();
            free.run();
        }
    }
}
