package dev.shunt.comm.internal;

import dev.shunt.device.internal.Allocation;
import java.nio.ByteBuffer;

/** How a rank lets its near peers map its memory. */
public interface MemorySharing {
    /** Memory that peers can map, and what they need for that. The ticket is good until the memory is released. */
    record Shared(Allocation memory, ByteBuffer ticket) {}

    Shared allocate(long bytes);

    /** A peer's memory, which stays mapped until it is released here, whatever its owner does. */
    Allocation map(ByteBuffer ticket);
}
