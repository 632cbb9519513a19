package dev.shunt.device.internal;

import dev.shunt.device.Stream;

/** Times the work between two points of a stream. */
public interface Stopwatch extends AutoCloseable {
    void start(Stream stream);

    void stop(Stream stream);

    /** Blocks until the stream has passed {@link #stop}. */
    double elapsedMicros();

    @Override
    void close();
}
