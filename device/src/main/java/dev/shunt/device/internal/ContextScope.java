package dev.shunt.device.internal;

/** The time for which a device's context is current on a thread. Closing it puts back the caller's. */
public interface ContextScope extends AutoCloseable {
    ContextScope NOTHING_TO_RESTORE = () -> {};

    @Override
    void close();
}
