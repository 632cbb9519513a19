package dev.shunt.device.internal;

/** A device's memory that peers may touch, from this process or from another that it is shared with. */
public interface WindowMemory {
    /** With undefined contents on a GPU, and zeroed on the host. Only if it is {@code shared} has it a ticket. */
    Mapping allocate(long bytes, boolean shared);

    /** For memory that someone else allocated. Throws, saying why, if it cannot be shared. */
    Mapping export(long address, long bytes);

    /** Lets the GPUs of this process's other ranks touch memory that someone else allocated. */
    default void openToThreads(long address, long bytes) {}

    Mapping map(String ticket);
}
