package dev.shunt.comm.internal;

import java.util.List;
import org.jspecify.annotations.Nullable;

/** How ranks talk during set-up. */
public interface Bootstrap extends AutoCloseable {
    int rank();

    int size();

    /**
     * Every rank's message, by rank. Once it has failed, it always fails.
     *
     * @param purpose the user's call, for error messages
     */
    List<byte[]> allGather(String purpose, byte[] message);

    /** Tells every other rank. It never blocks, and any thread may call it. */
    void announce(Notice notice);

    /** The next that has come from another rank, in the order of its exchanges. Likewise. */
    @Nullable
    Notice nextNotice();

    /** Ends a wait in progress. Any thread may call it. */
    void abort();

    @Override
    void close();
}
