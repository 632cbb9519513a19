package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Notice;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A link of the star, with notices sorted out from the frames of collective calls. */
final class Line {
    // A peer is at most one exchange ahead: its message, its giving up, and its error.
    private static final int MOST_UNREAD = 3;

    private final int peer;
    private final int ranks;
    private final Link link;
    private final Deque<Frame> unread = new ArrayDeque<>();
    private @Nullable Notice departure;
    private boolean ended;
    private boolean unwritable;

    Line(int peer, int ranks, Link link) {
        this.peer = peer;
        this.ranks = ranks;
        this.link = link;
    }

    int peer() {
        return peer;
    }

    /** Sends and reads what it can. An end with no goodbye is a death. */
    void pump(Consumer<Notice> listener) {
        flush();
        try {
            for (Frame frame = next(); frame != null; frame = next()) {
                if (frame.kind() == Frame.NOTICE) {
                    hear(Notice.parse(frame.body(), ranks), listener);
                } else if (unread.size() < MOST_UNREAD) {
                    unread.add(frame);
                } else {
                    throw new IOException("it sent a frame out of turn");
                }
            }
        } catch (IOException e) {
            close();
            if (departure == null) {
                hear(Notice.of(Notice.Kind.DIED, peer, died(peer, e)), listener);
            }
        }
    }

    static String died(int peer, IOException cause) {
        return "rank " + peer + " has died (" + cause.getMessage() + ")";
    }

    private @Nullable Frame next() throws IOException {
        return ended ? null : link.poll();
    }

    private void hear(Notice notice, Consumer<Notice> listener) {
        if (notice.rank() == peer && notice.isDeparture() && departure == null) {
            departure = notice;
        }
        listener.accept(notice);
    }

    /** The next frame that has been pumped. */
    @Nullable
    Frame take() {
        return unread.poll();
    }

    void send(Frame frame) {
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
