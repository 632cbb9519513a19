package dev.shunt.ep.internal;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import java.util.ArrayList;
import java.util.List;

/** The memory of a group's handles. A graph may outlive its handle, so it is reused, but freed only with the group. */
final class HandleMemory {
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
}
