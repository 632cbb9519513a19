package dev.shunt.comm.internal.memory;

import dev.shunt.comm.Communicator.Allocator;
import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DeferredFrees;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.Sizes;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** Lets intranode peers map a rank's memory: threads by counting references, and processes as their device provides. */
public final class MemorySharing {
    private static final Map<String, Allocation> OFFERED = new ConcurrentHashMap<>();

    /**
     * Memory that peers can map until it is released.
     *
     * @param key what threads of this process find it by
     */
    record Shared(Allocation memory, String key, Mapping mapping) {}

    private final Backend backend;
    private final @Nullable Allocator allocator;
    private final boolean crossesProcesses;

    public MemorySharing(Backend backend, @Nullable Allocator allocator, boolean crossesProcesses) {
        this.backend = backend;
        this.allocator = allocator;
        this.crossesProcesses = crossesProcesses;
    }

    boolean crossesProcesses() {
        return crossesProcesses;
    }

    Shared allocate(long bytes) {
        if (allocator != null) {
            return fromCaller(allocator, bytes);
        }
        if (crossesProcesses) {
            ProcessLimits.checkDescriptors(1, "memory that other processes can map");
        }
        return offer(backend.windowMemory().allocate(bytes, crossesProcesses));
    }

    private Shared fromCaller(Allocator source, long bytes) {
        long asked = Math.max(bytes, 1);
        long address = source.allocate(asked);
        try (Cleanup cleanup = new Cleanup()) {
            if (address != 0) {
                cleanup.add(() -> DeferredFrees.submit(() -> {
                    backend.synchronize(); // the caller's pool may hand it out again at once
                    source.free(address, asked);
                }));
            }
            if (address == 0 || address % Backend.ALIGNMENT != 0) {
                throw new ShuntException("the allocator must return an address aligned to " + Backend.ALIGNMENT
                        + " bytes, but gave 0x" + Long.toHexString(address) + " for " + Sizes.describe(asked));
            }
            return share(DenseTensor.borrowing(address, DType.UINT8, asked), bytes, cleanup);
        }
    }

    Shared borrow(DenseTensor tensor) {
        try (Cleanup cleanup = new Cleanup()) {
            // Peers may touch it until they have closed the window too. If it is closed already, export refuses it.
            tensor.lifetime().retainFor(cleanup);
            return share(tensor, tensor.bytes(), cleanup);
        }
    }

    /** Takes over {@code holder}, which keeps the memory. */
    private Shared share(DenseTensor tensor, long bytes, Cleanup holder) {
        if (tensor.isClosed() || !tensor.isReachedBy(backend)) {
            throw new IllegalArgumentException("a window must be open memory of " + backend + ", but 0x"
                    + Long.toHexString(tensor.address()) + " is not");
        }
        String ticket = "";
        if (tensor.bytes() > 0) {
            backend.windowMemory().openToThreads(tensor.address(), tensor.bytes());
        }
        if (crossesProcesses && tensor.bytes() > 0) {
            Mapping exported = backend.windowMemory().export(tensor.address(), tensor.bytes());
            holder.add(exported.memory()::release);
            ticket = exported.ticket();
        }
        return offer(Mapping.fixed(new Allocation(tensor.address(), bytes, holder.transfer()::close), ticket));
    }

    private static Shared offer(Mapping mapping) {
        Allocation memory = mapping.memory();
        String key = UUID.randomUUID().toString();
        Allocation offered = new Allocation(memory.address(), memory.bytes(), () -> {
            OFFERED.remove(key);
            memory.release();
        });
        OFFERED.put(key, offered);
        return new Shared(offered, key, mapping);
    }

    byte[] ticketOf(Shared shared) {
        return String.join("\n", PeerInfo.THIS_PROCESS, shared.key, shared.mapping.ticket())
                .getBytes(StandardCharsets.UTF_8);
    }

    /** A peer's memory, which stays mapped until it is released here. */
    Mapping map(byte[] ticket) {
        List<String> parts = List.of(new String(ticket, StandardCharsets.UTF_8).split("\n", -1));
        if (!parts.get(0).equals(PeerInfo.THIS_PROCESS)) {
            return parts.get(2).isEmpty()
                    ? Mapping.fixed(new Allocation(0, 0, () -> {}), "")
                    : backend.windowMemory().map(parts.get(2));
        }
        Allocation memory = OFFERED.get(parts.get(1));
        if (memory == null) {
            throw new ShuntException("a peer released its window before it could be mapped");
        }
        return Mapping.fixed(memory.retain(), "");
    }
}
