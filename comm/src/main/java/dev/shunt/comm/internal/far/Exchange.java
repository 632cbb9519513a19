package dev.shunt.comm.internal.far;

import dev.shunt.device.Stream;

/** A two-sided swap with every far peer, in stream order. */
public interface Exchange {
    /** Sends the {@code bytes} at index {@code peer} of one array, and receives those at that index of the other. */
    void enqueue(long sendAddress, long receiveAddress, long bytes, Stream stream);
}
