package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.RegionTable;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.IdentityHashMap;
import org.jspecify.annotations.Nullable;

/** A transport's open regions, as buffers that a socket can read and write. */
final class RegionViews {
    // A longer call would keep the thread from the other direction, and from other peers.
    private static final int LONGEST_VIEW_BYTES = 1 << 18;
    private static final long PREPARED_BYTES = 1 << 29;

    private final RegionTable<Region> regions = new RegionTable<>();
    private final IdentityHashMap<ByteBuffer, ByteBuffer> copies = new IdentityHashMap<>();

    void open(Region region) {
        regions.put(region.id(), region);
        for (long offset = 0; offset < region.bytes() + PREPARED_BYTES; offset += PREPARED_BYTES) {
            view(region, Math.min(offset, region.bytes()), 0); // so that no later call allocates
        }
    }

    void close(Region region) {
        regions.remove(region.id());
    }

    /** Null once this rank has closed it. */
    @Nullable
    Region get(int id) {
        return regions.get(id);
    }

    /** The start of a range, until the next call. */
    ByteBuffer view(Region region, long offset, long bytes) {
        long address = region.address() + offset;
        int index = HostMemory.indexOf(address);
        return copies.computeIfAbsent(HostMemory.viewOf(address), ByteBuffer::duplicate)
                .limit(index + (int) Math.min(bytes, LONGEST_VIEW_BYTES))
                .position(index);
    }
}
