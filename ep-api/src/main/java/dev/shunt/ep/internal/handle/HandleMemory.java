package dev.shunt.ep.internal.handle;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import java.util.ArrayList;
import java.util.List;

/**
 * The memory of a group's handles. It is freed only with the group. Another framework's graph may be replayed after its
 * handle has been closed, so the memory of such a handle goes to no other.
 */
public final class HandleMemory {
    private static final int ALIGNMENT = 16;

    private final Backend backend;
    private final Cleanup group;
    private final List<DenseTensor> own = new ArrayList<>();
    private final List<DenseTensor> taken = new ArrayList<>();
    private final List<DenseTensor> retired = new ArrayList<>();

    HandleMemory(Backend backend, Cleanup group) {
        this.backend = backend;
        this.group = group;
    }

    /** Zeroed memory, which comes back when {@code handle} is cleaned up. For use inside a collective. */
    public synchronized DenseTensor take(long bytes, Cleanup handle) {
        DenseTensor memory = own.stream()
                .filter(spare -> spare.bytes() == bytes && !taken.contains(spare) && !retired.contains(spare))
                .findFirst()
                .orElseGet(() -> allocate(bytes));
        return clear(memory, handle);
    }

    /** The caller's memory instead, zeroed likewise. */
    public synchronized DenseTensor borrow(Tensor memory, long bytes, int rank, Cleanup handle) {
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
        DenseTensor used = DenseTensor.viewing(tensor.lifetime(), tensor.address(), DType.UINT8, bytes);
        if (taken.stream().anyMatch(other -> !other.isClosed() && used.overlaps(other))) {
            throw new IllegalArgumentException(
                    needs + "of its own, but " + memory + " overlaps that of an open handle; close that one first");
        }
        return retired.stream().anyMatch(used::overlaps) ? take(bytes, handle) : clear(used, handle);
    }

    synchronized void retire(DenseTensor memory) {
        retired.add(memory);
    }

    private DenseTensor allocate(long bytes) {
        DenseTensor memory = DenseTensor.of(group.add(backend.allocate(DType.UINT8, bytes), Tensor::close));
        own.add(memory);
        return memory;
    }

    private DenseTensor clear(DenseTensor memory, Cleanup handle) {
        taken.add(memory);
        handle.add(() -> giveBack(memory));
        backend.synchronize(); // work on what it held before may still be running
        backend.fill(memory.address(), memory.bytes(), (byte) 0);
        return memory;
    }

    private synchronized void giveBack(DenseTensor memory) {
        taken.remove(memory);
    }
}
