package dev.shunt.comm.internal.net;

import dev.shunt.device.internal.Cleanup;

/** A communicator's way to its internode peers. */
public interface Network extends AutoCloseable {
    /** The transport, and what it runs on. */
    String describe();

    /** Part of a collective: a zeroed region, which is released when {@code owner} is cleaned up. */
    Region newRegion(String call, long bytes, Cleanup owner);

    @Override
    void close();
}
