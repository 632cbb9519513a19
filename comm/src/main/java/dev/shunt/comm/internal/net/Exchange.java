package dev.shunt.comm.internal.net;

import dev.shunt.device.Stream;

/** Two-sided transfers with far peers, in stream order. */
public interface Exchange {
    /**
     * Sends and receives {@code bytes} at each end of the swap, from {@code offset} past its address. A failure is
     * reported through the watch, and later exchanges then move nothing.
     */
    default void enqueue(ExchangeBuffers swap, long offset, long bytes, Stream stream) {
        enqueue(swap, offset, bytes, 0, stream);
    }

    /**
     * The same, after a 64-bit word at each end: the one at {@code stamps} is sent, and each rank's is received among
     * those that follow it. With 0, there are none.
     */
    void enqueue(ExchangeBuffers swap, long offset, long bytes, long stamps, Stream stream);
}
