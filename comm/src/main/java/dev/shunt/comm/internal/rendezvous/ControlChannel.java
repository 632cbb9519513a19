package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.FailureNotice;
import java.io.IOException;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A link of the star, with notices sorted out from the frames of collective calls. */
final class ControlChannel {
    private final int peer;
    private final int ranks;
    private final FramedSocket link;
    private @Nullable FailureNotice departure;
    private boolean ended;
    private boolean unwritable;

    ControlChannel(int peer, int ranks, FramedSocket link) {
        this.peer = peer;
        this.ranks = ranks;
        this.link = link;
    }

    boolean hasEnded() {
        return ended;
    }

    int peer() {
        return peer;
    }

    /** Sends what it can, and reads up to the next frame that is no notice. An end with no goodbye is a death. */
    @Nullable
    ControlFrame pump(Consumer<FailureNotice> listener) {
        flush();
        try {
            for (ControlFrame frame = next(); frame != null; frame = next()) {
                if (frame.kind() != ControlFrame.NOTICE) {
                    return frame;
                }
                hear(FailureNotice.parse(frame.body(), ranks), listener);
            }
        } catch (IOException e) {
            close();
            if (departure == null) {
                hear(FailureNotice.of(FailureNotice.Kind.DIED, peer, died(peer, e)), listener);
            }
        }
        return null;
    }

    static String died(int peer, IOException cause) {
        return "rank " + peer + " has died (" + cause.getMessage() + ")";
    }

    private @Nullable ControlFrame next() throws IOException {
        return ended ? null : link.poll();
    }

    private void hear(FailureNotice notice, Consumer<FailureNotice> listener) {
        if (notice.rank() == peer && notice.isDeparture() && departure == null) {
            departure = notice;
        }
        listener.accept(notice);
    }

    void send(ControlFrame frame) {
        if (!unwritable) {
            link.enqueue(frame);
            flush();
        }
    }

    /** Whether nothing is left to send. It is for reading to find a failure, after what the peer said last. */
    boolean flush() {
        try {
            return unwritable || link.flush();
        } catch (IOException e) {
            unwritable = true;
            return true;
        }
    }

    void close() {
        ended = true;
        unwritable = true;
        link.close();
    }
}
