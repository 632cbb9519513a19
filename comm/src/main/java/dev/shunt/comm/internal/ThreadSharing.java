package dev.shunt.comm.internal;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** Shares memory between ranks of one process, by counting references. */
final class ThreadSharing implements MemorySharing {
    private static final Map<Long, Allocation> OFFERED = new ConcurrentHashMap<>();
    private static final AtomicLong NEXT_TICKET = new AtomicLong();

    private final Backend backend;

    ThreadSharing(Backend backend) {
        this.backend = backend;
    }

    @Override
    public Shared allocate(long bytes) {
        long ticket = NEXT_TICKET.incrementAndGet();
        Allocation memory = backend.allocateBytes(bytes);
        Allocation shared = new Allocation(memory.address(), bytes, () -> {
            OFFERED.remove(ticket);
            memory.release();
        });
        OFFERED.put(ticket, shared);
        return new Shared(shared, ByteBuffer.allocate(Long.BYTES).putLong(0, ticket));
    }

    @Override
    public Allocation map(ByteBuffer ticket) {
        Allocation memory = OFFERED.get(ticket.getLong(0));
        if (memory == null) {
            throw new ShuntException("a peer released its window before it could be mapped");
        }
        return memory.retain();
    }
}
