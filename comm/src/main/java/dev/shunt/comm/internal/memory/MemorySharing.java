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
import dev.shunt.device.internal.ProcessSharing.Exported;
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
    private static final String NOTHING = "-";

    /**
     * Memory that peers can map until it is released.
     *
     * @param key what threads of this process find it by
     * @param export what other processes map it by
     */
    record Shared(Allocation memory, String key, String export) {}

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
            Exported exported = backend.processSharing().allocate(bytes);
            return offer(exported.memory(), exported.ticket());
        }
        return offer(backend.allocateBytes(bytes), NOTHING);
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
            String export = export(DenseTensor.borrowing(address, DType.UINT8, asked));
            return offer(new Allocation(address, bytes, cleanup.transfer()::close), export);
        }
    }

    Shared borrow(DenseTensor tensor) {
        try (Cleanup cleanup = new Cleanup()) {
            // Peers may touch it until they have closed the window too. If it is closed already, export refuses it.
            tensor.lifetime().retainFor(cleanup);
            String export = export(tensor);
            return offer(new Allocation(tensor.address(), tensor.bytes(), cleanup.transfer()::close), export);
        }
    }

    private String export(DenseTensor tensor) {
        if (tensor.isClosed() || !tensor.isReachedBy(backend)) {
            throw new IllegalArgumentException("a window must be open memory of " + backend + ", but 0x"
                    + Long.toHexString(tensor.address()) + " is not");
        }
        return crossesProcesses && tensor.bytes() > 0
                ? backend.processSharing().export(tensor.address(), tensor.bytes())
                : NOTHING;
    }

    private static Shared offer(Allocation memory, String export) {
        String key = UUID.randomUUID().toString();
        Allocation offered = new Allocation(memory.address(), memory.bytes(), () -> {
            OFFERED.remove(key);
            memory.release();
        });
        OFFERED.put(key, offered);
        return new Shared(offered, key, export);
    }

    byte[] ticketOf(Shared shared) {
        return String.join("\n", PeerInfo.THIS_PROCESS, shared.key, shared.export)
                .getBytes(StandardCharsets.UTF_8);
    }

    /** A peer's memory, which stays mapped until it is released here. */
    Allocation map(byte[] ticket) {
        List<String> parts = new String(ticket, StandardCharsets.UTF_8).lines().toList();
        if (!parts.get(0).equals(PeerInfo.THIS_PROCESS)) {
            return parts.get(2).equals(NOTHING)
                    ? new Allocation(0, 0, () -> {})
                    : backend.processSharing().map(parts.get(2));
        }
        Allocation memory = OFFERED.get(parts.get(1));
        if (memory == null) {
            throw new ShuntException("a peer released its window before it could be mapped");
        }
        return memory.retain();
    }
}
