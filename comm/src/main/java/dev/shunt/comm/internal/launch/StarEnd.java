package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.device.ShuntException;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What both ends of the star have in common: rank 0 collects every rank's message, and sends all of them back. */
abstract class StarEnd implements Bootstrap {
    private final int rank;
    private final int size;
    private final List<Link> links;
    private final Duration timeout;
    private volatile boolean aborted;
    private @Nullable String failure;

    StarEnd(int rank, int size, List<Link> links, Duration timeout) {
        this.rank = rank;
        this.size = size;
        this.links = links;
        this.timeout = timeout;
    }

    /** Throws a {@link ShuntException} whose message is a reason that any rank could give. */
    abstract List<byte[]> exchange(String purpose, byte[] message);

    @Override
    public final List<byte[]> allGather(String purpose, byte[] message) {
        if (failure == null) {
            try {
                checkNotStopped();
                return exchange(purpose, message);
            } catch (ShuntException e) {
                String reason = String.valueOf(e.getMessage());
                failure = reason;
                links.forEach(link -> link.closeWith(reason));
            }
        }
        throw new ShuntException("rank " + rank + ": " + purpose + " cannot finish, because " + failure);
    }

    /** False once the deadline has passed. */
    final boolean pause(long startNs) {
        checkNotStopped();
        return Deadline.pause(startNs, timeout.toNanos());
    }

    final String missed(int peer, String purpose) {
        return "rank " + peer + " did not call " + purpose + " within " + Deadline.describe(timeout);
    }

    static ShuntException lost(int peer, IOException cause) {
        return new ShuntException(
                "rank " + peer + " has died or closed its communicator (" + cause.getMessage() + ")", cause);
    }

    private void checkNotStopped() {
        if (aborted || Thread.currentThread().isInterrupted()) {
            throw new ShuntException("rank " + rank + " was " + (aborted ? "aborted" : "interrupted"));
        }
    }

    @Override
    public final int rank() {
        return rank;
    }

    @Override
    public final int size() {
        return size;
    }

    @Override
    public final void abort() {
        aborted = true;
    }

    @Override
    public final void close() {
        links.forEach(Link::close);
    }
}
