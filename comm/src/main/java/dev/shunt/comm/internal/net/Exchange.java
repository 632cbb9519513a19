package dev.shunt.comm.internal.net;

import dev.shunt.device.Stream;

/** Two-sided transfers with internode peers, in stream order. */
public interface Exchange {
    /**
     * Sends and receives {@code bytes} at each end of the swap, from {@code offset} past its address. A failure is
     * reported through the guard, and later exchanges then move nothing.
     */
    default void enqueue(ExchangeBuffers buffers, long offset, long bytes, Stream stream) {
        enqueue(buffers, offset, bytes, 0, stream);
    }

    /**
     * The same, after a 64-bit word at each end: the one at {@code exchangeTags} is sent, and each rank's is received
     * among those that follow it. With 0, there are none.
     */
    void enqueue(ExchangeBuffers buffers, long offset, long bytes, long exchangeTags, Stream stream);
}
