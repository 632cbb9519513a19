package dev.shunt.comm.internal.far;

import dev.shunt.device.Stream;

/** Two-sided transfers with far peers, in stream order. */
public interface Exchange {
    /**
     * Sends and receives {@code bytes} at each end of the swap, from {@code offset} past its address. A failure is
     * reported through the watch, and later exchanges then move nothing.
     */
    void enqueue(Swap swap, long offset, long bytes, Stream stream);
}
