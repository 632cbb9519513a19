package dev.shunt.comm.internal.bootstrap;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** How ranks talk during set-up. */
public interface Bootstrap extends AutoCloseable {
    int rank();

    int size();

    /**
     * Every rank's message, by rank. If a rank is late it fails on all, and the next may succeed. Once a rank has
     * departed, or been aborted or interrupted, it always fails.
     */
    List<byte[]> allGather(Contribution own, Duration timeout);

    /** After an all-gather has failed: whether it surely has on every other rank too. */
    default boolean failedOnAll() {
        return true;
    }

    /** Tells every other rank. It never blocks, and any thread may call it. */
    void announce(FailureNotice notice);

    /** The next that has come from another rank, in the order of its exchanges. Likewise. */
    @Nullable
    FailureNotice nextNotice();

    /** Ends a wait in progress. Any thread may call it. */
    void abort();

    @Override
    void close();
}
