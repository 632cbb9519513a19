package dev.shunt.device.internal.host;

import com.sun.jna.LastErrorException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;

/**
 * A Unix socket with a name in no file system, whose messages are a line of text and perhaps a file descriptor. Its
 * calls throw {@link LastErrorException}.
 */
final class UnixSocket implements AutoCloseable {
    static final int NO_DESCRIPTOR = -1;

    // From Linux's headers.
    private static final int AF_UNIX = 1;
    private static final int SOCK_SEQPACKET = 5;
    private static final int SOCK_CLOEXEC = 0x80000;
    private static final int SOL_SOCKET = 1;
    private static final int SO_PEERCRED = 17;
    private static final int SO_RCVTIMEO = 20;
    private static final int SO_SNDTIMEO = 21;
    private static final int SCM_RIGHTS = 1;
    private static final int MSG_NOSIGNAL = 0x4000;
    private static final int MSG_CMSG_CLOEXEC = 0x40000000;

    // One block holds: | msghdr | iovec | cmsghdr and a descriptor | text |
    private static final int MSG_IOV = 16;
    private static final int MSG_IOVLEN = 24;
    private static final int MSG_CONTROL = 32;
    private static final int MSG_CONTROLLEN = 40;
    private static final int IOVEC = 56;
    private static final int CMSG = 72;
    private static final int CMSG_HEADER_BYTES = 16;
    private static final int TEXT = 96;
    private static final int MOST_TEXT_BYTES = 128;

    private static final int BACKLOG = 1024;
    private static final long PATIENCE_SECONDS = 10;

    record Message(String text, int descriptor) {}

    private final int socket;

    private UnixSocket(int socket) {
        this.socket = socket;
    }

    static UnixSocket listeningAt(String name) {
        return open(unbound -> {
            Libc.bind(unbound.socket, addressOf(name), addressOf(name).length);
            Libc.listen(unbound.socket, BACKLOG);
        });
    }

    static UnixSocket connectedTo(String name) {
        return open(unbound -> Libc.connect(unbound.withDeadline().socket, addressOf(name), addressOf(name).length));
    }

    private static UnixSocket open(Consumer<UnixSocket> setUp) {
        try (Cleanup onFailure = new Cleanup()) {
            UnixSocket opened = new UnixSocket(Libc.socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
            setUp.accept(onFailure.add(opened, UnixSocket::close));
            onFailure.transfer();
            return opened;
        }
    }

    UnixSocket accept() {
        return new UnixSocket(Libc.accept4(socket, 0, 0, SOCK_CLOEXEC)).withDeadline();
    }

    boolean peerIsSameUser() {
        int[] processUserAndGroup = new int[3];
        Libc.getsockopt(socket, SOL_SOCKET, SO_PEERCRED, processUserAndGroup, new int[] {3 * Integer.BYTES});
        return processUserAndGroup[1] == Libc.geteuid();
    }

    void send(String text, int descriptor) {
        try (Cleanup cleanup = new Cleanup()) {
            byte[] bytes = text.getBytes(StandardCharsets.US_ASCII);
            long block = newBlock(bytes.length, descriptor != NO_DESCRIPTOR, cleanup);
            HostMemory.slice(block, TEXT + MOST_TEXT_BYTES)
                    .order(ByteOrder.LITTLE_ENDIAN)
                    .put(TEXT, bytes)
                    .position(CMSG)
                    .putLong(CMSG_HEADER_BYTES + Integer.BYTES)
                    .putInt(SOL_SOCKET)
                    .putInt(SCM_RIGHTS)
                    .putInt(descriptor);
            Libc.sendmsg(socket, block, MSG_NOSIGNAL);
        }
    }

    /** An empty one, if the peer has closed. */
    Message receive() {
        try (Cleanup cleanup = new Cleanup()) {
            long block = newBlock(MOST_TEXT_BYTES, true, cleanup);
            int bytes = (int) Libc.recvmsg(socket, block, MSG_CMSG_CLOEXEC);
            return new Message(
                    StandardCharsets.US_ASCII
                            .decode(HostMemory.slice(block + TEXT, bytes))
                            .toString(),
                    HostMemory.getLong(block + MSG_CONTROLLEN) == 0
                            ? NO_DESCRIPTOR
                            : HostMemory.getInt(block + CMSG + CMSG_HEADER_BYTES));
        }
    }

    @Override
    public void close() {
        Libc.close(socket);
    }

    private UnixSocket withDeadline() {
        long[] secondsAndMicros = {PATIENCE_SECONDS, 0};
        Libc.setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, secondsAndMicros, 2 * Long.BYTES);
        Libc.setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, secondsAndMicros, 2 * Long.BYTES);
        return this;
    }

    private static long newBlock(int textBytes, boolean hasControl, Cleanup owner) {
        long block = owner.add(NativeHeap.allocate(TEXT + MOST_TEXT_BYTES), Allocation::release)
                .address();
        HostMemory.putLong(block + MSG_IOV, block + IOVEC);
        HostMemory.putLong(block + MSG_IOVLEN, 1);
        HostMemory.putLong(block + MSG_CONTROL, hasControl ? block + CMSG : 0);
        HostMemory.putLong(block + MSG_CONTROLLEN, hasControl ? TEXT - CMSG : 0);
        HostMemory.putLong(block + IOVEC, block + TEXT);
        HostMemory.putLong(block + IOVEC + Long.BYTES, textBytes);
        return block;
    }

    // A path that begins with a zero byte is abstract.
    private static byte[] addressOf(String name) {
        return ((char) AF_UNIX + "\0\0" + name).getBytes(StandardCharsets.US_ASCII);
    }
}
