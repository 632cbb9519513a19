package dev.shunt.ep.internal;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import java.util.ArrayList;
import java.util.List;

/** The memory of a group's handles. A graph may outlive its handle, so it is reused, but freed only with the group. */
final class HandleMemory {
    private static final int ALIGNMENT = 16;

    private final Backend backend;
    private final Cleanup group;
    private final List<Allocation> spare = new ArrayList<>();

    HandleMemory(Backend backend, Cleanup group) {
        this.backend = backend;
        this.group = group;
    }

    /** Zeroed memory, which comes back when {@code handle} is cleaned up. For use inside a collective. */
    long take(long bytes, Cleanup handle) {
        Allocation memory = spare.stream()
                .filter(candidate -> candidate.bytes() == bytes)
                .findFirst()
                .orElseGet(() -> group.add(backend.allocateBytes(bytes), Allocation::release));
        if (spare.remove(memory)) {
            backend.synchronize(); // its last handle's work may still be running
        }
        handle.add(() -> spare.add(memory));
        backend.fill(memory.address(), bytes, (byte) 0);
        return memory.address();
    }

    /** The caller's memory instead, zeroed likewise. */
    long borrow(Tensor memory, long bytes, int rank) {
        DenseTensor tensor = DenseTensor.of(memory);
        String needs = "rank " + rank + ": newHandle needs memory ";
        if (tensor.isClosed() || !tensor.isReachedBy(backend)) {
            throw new IllegalArgumentException(
                    needs + "that is open and on " + backend + ", but " + memory + " is not");
        }
        if (memory.bytes() < bytes || memory.address() % ALIGNMENT != 0) {
            throw new IllegalArgumentException(needs + "of " + bytes + " bytes, aligned to " + ALIGNMENT + ", but got "
                    + memory.bytes() + " at 0x" + Long.toHexString(memory.address()) + "; ask EpGroup.handleBytes");
        }
        backend.synchronize(); // work on what it held before may still be running
        backend.fill(memory.address(), bytes, (byte) 0);
        return memory.address();
    }
}
