package dev.shunt.device.internal.host;

import com.sun.jna.LastErrorException;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;

/**
 * Passes file descriptors to other processes of the same user. A GPU's cannot be opened through {@code /proc}, and
 * {@code pidfd_getfd} needs leave to trace the owner; so one thread of each process hands them out, by random keys.
 */
public final class Descriptors {
    private static final String NAME = "shunt-" + UUID.randomUUID();
    private static final long RETRY_NS = 10_000_000;
    private static final Map<String, Integer> OFFERED = new HashMap<>();
    private static boolean serving;

    private Descriptors() {}

    /** Returns what {@link #fetch} takes, until {@code owner} is cleaned up. */
    public static synchronized String offer(int descriptor, Cleanup owner) {
        if (!serving) {
            startServing();
            serving = true;
        }
        String key = UUID.randomUUID().toString();
        OFFERED.put(key, descriptor);
        owner.add(() -> withdraw(key));
        return NAME + "/" + key;
    }

    /** A descriptor of this process, for the caller to close. */
    public static int fetch(String offer) {
        int slash = offer.indexOf('/');
        try (UnixSocket socket = UnixSocket.connectedTo(offer.substring(0, slash))) {
            socket.send(offer.substring(slash + 1), UnixSocket.NO_DESCRIPTOR);
            int descriptor = socket.receive().descriptor();
            if (descriptor == UnixSocket.NO_DESCRIPTOR) {
                throw new ShuntException("a peer has released its memory, or runs as another user");
            }
            return descriptor;
        } catch (LastErrorException e) {
            throw new ShuntException(
                    "cannot ask a peer for its memory (" + e.getMessage()
                            + "); it has died, or is on another machine or in another network namespace",
                    e);
        }
    }

    public static void close(int descriptor) {
        Libc.close(descriptor);
    }

    private static synchronized void withdraw(String key) {
        OFFERED.remove(key);
    }

    private static void startServing() {
        try {
            UnixSocket listener = UnixSocket.listeningAt(NAME);
            Thread thread = new Thread(() -> serve(listener), "shunt-descriptors");
            thread.setDaemon(true);
            thread.start();
        } catch (LastErrorException e) {
            throw new ShuntException(
                    "cannot listen on a Unix socket, to share GPU memory (" + e.getMessage()
                            + "); set NCCL_CUMEM_ENABLE=0",
                    e);
        }
    }

    private static void serve(UnixSocket listener) {
        while (true) {
            try (UnixSocket caller = listener.accept()) {
                if (caller.peerIsSameUser()) {
                    answer(caller, caller.receive());
                }
            } catch (LastErrorException e) {
                LockSupport.parkNanos(RETRY_NS); // the caller has gone, and will say so itself
            }
        }
    }

    // Under the lock, so that the descriptor cannot be closed and its number taken by another file.
    private static synchronized void answer(UnixSocket caller, UnixSocket.Message request) {
        if (request.descriptor() != UnixSocket.NO_DESCRIPTOR) {
            close(request.descriptor());
        }
        caller.send("here", OFFERED.getOrDefault(request.text(), UnixSocket.NO_DESCRIPTOR));
    }
}
