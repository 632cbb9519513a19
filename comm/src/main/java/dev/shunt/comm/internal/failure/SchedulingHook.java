package dev.shunt.comm.internal.failure;

/**
 * Is told, on their own thread, of each point at which host kernels meet other ranks. Tests hold a rank there, to
 * choose an interleaving or inject a fault. A lane has the same {@code window} id on all ranks.
 */
public interface SchedulingHook {
    SchedulingHook NONE = new SchedulingHook() {};

    default void raising(int window, int signal, int peer, long value) {}

    /** Until the word at {@code address} has reached {@code value}. */
    default void awaiting(int window, int signal, int peer, long value, long address) {}

    /** It is about to write something that announces itself, and so raises no signal. */
    default void announcing() {}

    /** The rank has polled for such data, or for several things at once, and found none. */
    default void idling() {}

    /** It is about to touch shared memory. */
    default void working() {}
}
