package dev.shunt.device.internal;

/** How a device's memory is mapped into the other processes of its machine. */
public interface ProcessSharing {
    /** Memory, and what another process needs to map it while it is held here. */
    record Exported(Allocation memory, String ticket) {}

    Exported allocate(long bytes);

    /** A ticket for memory that someone else allocated. Throws, saying why, if there can be none. */
    String export(long address, long bytes);

    Allocation map(String ticket);
}
