package dev.shunt.comm.internal.rendezvous;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.bootstrap.Contribution;
import java.io.ByteArrayOutputStream;
import java.io.DataOutput;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.jspecify.annotations.Nullable;

/** A connection between two processes of an elastic job. Nothing blocks, and frames wait while it is being dialled. */
final class MemberLink {
    /** What the link is to this process. */
    enum Role {
        /** The other end has dialled, and not yet said why. */
        UNKNOWN,
        /** It has just started, and asks for the job. */
        ASKING,
        /** It waits to be admitted. */
        APPLYING,
        /** It takes this process for the coordinator. */
        FOLLOWER,
        COORDINATOR,
        /** Dialled only to see whether the other end is alive, or to tell it of the job. */
        PROBE
    }

    @FunctionalInterface
    interface Body {
        void writeTo(DataOutput out) throws IOException;
    }

    Role role;

    @Nullable
    Member peer;

    /** The other end's part of the next all-gather. */
    @Nullable
    Contribution part;

    private final CompletableFuture<FramedSocket> socket;
    private final Deque<ControlFrame> unsent = new ArrayDeque<>();
    private boolean closed;

    MemberLink(Role role, CompletableFuture<FramedSocket> socket) {
        this.role = role;
        this.socket = socket;
    }

    static MemberLink dial(Role role, @Nullable Member peer, RendezvousId target, int rank) {
        CompletableFuture<FramedSocket> socket = new CompletableFuture<>();
        Thread dialer = new Thread(
                () -> {
                    try {
                        socket.complete(Dialer.attempt(target, rank, System.nanoTime(), false));
                    } catch (IOException | RuntimeException e) {
                        socket.completeExceptionally(e);
                    }
                },
                "shunt-dialer");
        dialer.setDaemon(true);
        dialer.start();
        MemberLink link = new MemberLink(role, socket);
        link.peer = peer;
        return link;
    }

    void send(byte kind, Body body) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try {
            body.writeTo(new DataOutputStream(bytes));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        send(ControlFrame.of(kind, bytes.toByteArray()));
    }

    void send(ControlFrame frame) {
        unsent.add(frame);
        flush();
    }

    /** The next frame, if all of it has come. It throws once the link has ended. */
    @Nullable
    ControlFrame poll() throws IOException {
        flush();
        try {
            return closed || !socket.isDone() ? null : socket.join().poll();
        } catch (CompletionException e) {
            throw new IOException(requireNonNull(e.getCause()).getMessage(), e.getCause());
        }
    }

    boolean wasNeverOpen() {
        return socket.isCompletedExceptionally();
    }

    boolean isClosed() {
        return closed;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a dial that failed has left nothing to close
    void close() {
        closed = true;
        socket.thenAccept(FramedSocket::close);
    }

    // It is for reading to find a failure, after what the other end said last.
    private void flush() {
        if (closed || !socket.isDone() || socket.isCompletedExceptionally()) {
            return;
        }
        unsent.forEach(socket.join()::enqueue);
        unsent.clear();
        try {
            socket.join().flush();
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.TRACE, "a member has stopped reading", e);
        }
    }
}
