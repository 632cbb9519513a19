package dev.shunt.comm.internal.rendezvous;

import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.ByteChannel;
import java.nio.channels.SocketChannel;
import java.util.ArrayDeque;
import java.util.Deque;
import org.jspecify.annotations.Nullable;

/** Frames over one connection. It never blocks, so one thread can serve many, and no peer can stall it. */
public final class FramedSocket {
    /** Of all ranks' messages in one exchange together. */
    static final int MAX_FRAME_BYTES = (1 << 30) + (1 << 20);

    private static final int MAX_UNTRUSTED_BYTES = 256;
    private static final int HEADER_BYTES = 5;

    // The JDK copies through a direct buffer as large as each read or write, and keeps it.
    private static final int MOST_AT_ONCE = 1 << 18;

    private final ByteChannel channel;
    private final ByteBuffer header = ByteBuffer.allocate(HEADER_BYTES);
    private final Deque<ByteBuffer> unsent = new ArrayDeque<>();
    private @Nullable ByteBuffer body;
    private int bodyBytes;
    private int limit = MAX_UNTRUSTED_BYTES;

    /** Neither reading nor writing may block. */
    FramedSocket(ByteChannel channel) {
        this.channel = channel;
    }

    static FramedSocket over(SocketChannel socket) throws IOException {
        socket.configureBlocking(false);
        socket.setOption(StandardSocketOptions.TCP_NODELAY, true);
        return new FramedSocket(socket);
    }

    /** For a transport, which takes the connection over after the handshake. */
    /** Of one that is {@link #over} a socket. */
    public SocketChannel channel() {
        return (SocketChannel) channel;
    }

    /** Allows frames of full size, once the other end has proved the secret. */
    void trust() {
        limit = MAX_FRAME_BYTES;
    }

    void send(ControlFrame frame) throws IOException {
        enqueue(frame);
        flush();
    }

    void enqueue(ControlFrame frame) {
        unsent.add(ByteBuffer.allocate(HEADER_BYTES)
                .put(frame.kind())
                .putInt(frame.body().remaining())
                .flip());
        unsent.add(frame.body().duplicate());
    }

    /** Sends what the connection will take, and says whether that was all. */
    boolean flush() throws IOException {
        for (ByteBuffer next = unsent.peek(); next != null; next = unsent.peek()) {
            if (!next.hasRemaining()) {
                unsent.remove();
            } else if (!advance(next, channel.write(partOf(next)))) {
                return false;
            }
        }
        return true;
    }

    /** The next frame, if all of it has come. */
    @Nullable
    ControlFrame poll() throws IOException {
        if (body == null && fill(header)) {
            bodyBytes = header.getInt(1);
            if (bodyBytes < 0 || bodyBytes > limit) {
                throw new IOException("it sent a frame of " + bodyBytes + " bytes, but the limit is " + limit);
            }
            body = ByteBuffer.allocate(Math.min(bodyBytes, MOST_AT_ONCE));
        }
        // Room is made as the bytes come, so that a garbled length cannot fill the heap.
        while (body != null && fill(body) && body.capacity() < bodyBytes) {
            body = ByteBuffer.allocate((int) Math.min(bodyBytes, 8L * body.capacity()))
                    .put(body.flip());
        }
        if (body == null || body.hasRemaining()) {
            return null;
        }
        ControlFrame frame = new ControlFrame(header.get(0), body.flip());
        header.clear();
        body = null;
        return frame;
    }

    private boolean fill(ByteBuffer buffer) throws IOException {
        while (buffer.hasRemaining()) {
            int read = channel.read(partOf(buffer));
            if (read < 0) {
                throw new EOFException("the connection was closed");
            }
            if (!advance(buffer, read)) {
                return false;
            }
        }
        return true;
    }

    private static ByteBuffer partOf(ByteBuffer buffer) {
        return buffer.slice(buffer.position(), Math.min(buffer.remaining(), MOST_AT_ONCE));
    }

    private static boolean advance(ByteBuffer buffer, int bytes) {
        buffer.position(buffer.position() + bytes);
        return bytes > 0;
    }

    /** Says why, if the other end is still there to hear it, and closes. */
    void closeWith(String reason) {
        try {
            send(ControlFrame.error(reason));
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.TRACE, "a peer left before it could be told why", e);
        }
        close();
    }

    public void close() {
        closeQuietly(channel);
    }

    static void closeQuietly(Closeable socket) {
        try {
            socket.close();
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.TRACE, "closing a socket failed", e);
        }
    }
}
