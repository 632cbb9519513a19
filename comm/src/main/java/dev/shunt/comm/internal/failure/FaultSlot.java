package dev.shunt.comm.internal.failure;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Holds one fault at a time, where the host reads it with no CUDA call.
 *
 * <pre>
 * | written | taken | kind | operation | subject | seen | expected |
 * </pre>
 *
 * @param address in pinned memory
 * @param faultCounts a word of device memory, which counts the faults that kernels have claimed the slot for
 */
record FaultSlot(long address, long faultCounts) {
    static final StructLayout STRUCT = new StructLayout("shunt::FaultSlot");
    private static final int WRITTEN = STRUCT.int64("written");
    private static final int TAKEN = STRUCT.int64("taken");
    private static final int KIND = STRUCT.int64("fault.kind");
    private static final int OPERATION = STRUCT.int64("fault.operation");
    private static final int SUBJECT = STRUCT.int64("fault.subject");
    private static final int SEEN = STRUCT.int64("fault.seen");
    private static final int EXPECTED = STRUCT.int64("fault.expected");

    private static final List<Fault.Kind> KINDS = List.of(Fault.Kind.values());

    @Nullable
    Fault peek() {
        if (HostMemory.loadAcquire(address + WRITTEN) == HostMemory.getLong(address + TAKEN)) {
            return null;
        }
        return new Fault(
                KINDS.get((int) HostMemory.getLong(address + KIND)),
                (int) HostMemory.getLong(address + OPERATION),
                HostMemory.getLong(address + SUBJECT),
                HostMemory.getLong(address + SEEN),
                HostMemory.getLong(address + EXPECTED));
    }

    @Nullable
    Fault take() {
        Fault fault = peek();
        if (fault != null) {
            HostMemory.storeRelease(address + TAKEN, HostMemory.getLong(address + WRITTEN));
        }
        return fault;
    }

    /** For host kernels. */
    void post(Fault fault) {
        long taken = HostMemory.loadAcquire(address + TAKEN);
        if (HostMemory.compareAndSet(faultCounts, taken, taken + 1)) {
            HostMemory.putLong(address + KIND, KINDS.indexOf(fault.kind()));
            HostMemory.putLong(address + OPERATION, fault.operation());
            HostMemory.putLong(address + SUBJECT, fault.subject());
            HostMemory.putLong(address + SEEN, fault.seen());
            HostMemory.putLong(address + EXPECTED, fault.expected());
            HostMemory.storeRelease(address + WRITTEN, taken + 1);
        }
    }

    /** No kernel may be running. */
    void reset(Backend backend) {
        HostMemory.fill(address, STRUCT.bytes(), (byte) 0);
        backend.fill(faultCounts, Long.BYTES, (byte) 0);
    }
}
