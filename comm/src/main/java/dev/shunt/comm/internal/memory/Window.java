package dev.shunt.comm.internal.memory;

import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;

/** Memory that peers may touch: one part on each rank, each mapped here. */
public final class Window implements AutoCloseable {
    private final int id;
    private final Allocation own;
    private final long[] addresses;
    private final long addressTable;
    private final WindowPages pages;
    private final Cleanup cleanup;

    Window(int id, Allocation own, long[] addresses, long addressTable, WindowPages pages, Cleanup cleanup) {
        this.pages = pages;
        this.id = id;
        this.own = own;
        this.addresses = addresses;
        this.addressTable = addressTable;
        this.cleanup = cleanup;
    }

    /** The same on every rank. */
    public int id() {
        return id;
    }

    /** Of this rank's part. */
    public long address() {
        return own.address();
    }

    /** Of this rank's part. */
    public long bytes() {
        return own.bytes();
    }

    /** Where the part of {@code rank} is mapped here. */
    public long addressOf(int rank) {
        return addresses[rank];
    }

    /** An array in device memory of {@link #addressOf} each rank. */
    public long addressTable() {
        return addressTable;
    }

    WindowPages pages() {
        return pages;
    }

    /** Not collective: each part is freed once the last rank has let go of it. */
    @Override
    public void close() {
        cleanup.close();
    }
}
