package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.PeerInfo;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.comm.internal.system.NetworkInterfaces;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.environment.Settings;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.security.MessageDigest;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** The listening side of the handshake in {@link RendezvousId}. A stray connection can neither stall it nor end it. */
public final class Acceptor implements AutoCloseable {
    // Beyond the job's own ranks. Past this, the connection that has been unproved longest is dropped.
    private static final int MOST_STRAYS = 64;

    private final ServerSocketChannel listener;
    private final Deque<PendingConnection> pending = new ArrayDeque<>();
    private final Map<Integer, FramedSocket> members = new TreeMap<>();
    private final String host;
    private List<Integer> expected = List.of();
    private int wrongSecrets;

    private Acceptor(ServerSocketChannel listener, String host) {
        this.host = host;
        this.listener = listener;
    }

    public static Acceptor open(InetSocketAddress address) {
        ProcessLimits.checkDescriptors(1, "a socket to listen on");
        try (Cleanup onFailure = new Cleanup()) {
            ServerSocketChannel listener = onFailure.add(ServerSocketChannel.open(), FramedSocket::closeQuietly);
            listener.setOption(StandardSocketOptions.SO_REUSEADDR, true).configureBlocking(false);
            listener.bind(
                    RendezvousId.isLoopback(address)
                            ? RendezvousId.resolve(address)
                            : new InetSocketAddress(address.getPort()),
                    Topology.MAX_RANKS);
            onFailure.transfer();
            return new Acceptor(listener, address.getHostString());
        } catch (IOException e) {
            throw new ShuntException(
                    "rank 0: cannot listen on port " + address.getPort() + " (" + e.getMessage()
                            + "); another job or a second rank 0 may hold it, so set SHUNT_RENDEZVOUS to a free one",
                    e);
        }
    }

    /** Listens on a free port that all of {@code members} can reach. */
    public static Acceptor openFor(List<PeerInfo> members, Settings settings) {
        boolean overLoopback = members.stream().allMatch(members.get(0)::sharesLoopbackWith);
        return open(
                InetSocketAddress.createUnresolved(overLoopback ? "127.0.0.1" : NetworkInterfaces.choose(settings), 0));
    }

    public String address() {
        return host + ":" + listener.socket().getLocalPort();
    }

    /** Waits for the given ranks, stops listening, and returns their connections in the order of their ranks. */
    public List<FramedSocket> admit(RendezvousId rendezvous, List<Integer> ranks) {
        expected = ranks;
        try {
            ProcessLimits.checkDescriptors(ranks.size(), "the connections of " + ranks.size() + " ranks");
            long startNs = System.nanoTime();
            while (members.size() < expected.size() || forgetLostMembers()) {
                accept(rendezvous);
                pending.removeIf(connection -> connection.isFinished(rendezvous));
                rendezvous.checkStillWanted();
                if (!Deadline.pause(startNs, rendezvous.timeout().toNanos())) {
                    throw new ShuntException(describeMissing(rendezvous));
                }
            }
        } catch (ShuntException e) {
            String reason = String.valueOf(e.getMessage());
            members.values().forEach(member -> member.closeWith(reason));
            throw e;
        } finally {
            close(); // before the welcome, so that a rank's next rendezvous cannot reach this one
        }
        return List.copyOf(members.values());
    }

    /** One look, for a job that goes on listening. A process with a mistake in its greeting is only told so. */
    void serve(RendezvousId rendezvous, Consumer<FramedSocket> proved) {
        if (expected.isEmpty()) {
            expected = IntStream.range(0, rendezvous.size()).boxed().toList();
        }
        accept(rendezvous);
        pending.removeIf(connection -> {
            try {
                return connection.isFinished(rendezvous);
            } catch (ShuntException e) {
                System.getLogger("dev.shunt").log(Level.WARNING, "a process was turned away: " + e.getMessage());
                return true;
            } finally {
                members.values().forEach(proved);
                members.clear();
            }
        });
    }

    /** A rank that has been killed since it came may be started again. Returns whether there was one. */
    private boolean forgetLostMembers() {
        return members.values().removeIf(Acceptor::closeIfLost);
    }

    // A member says nothing until all have been admitted.
    private static boolean closeIfLost(FramedSocket member) {
        try {
            if (member.poll() == null) {
                return false;
            }
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, "a rank was lost before the others came: " + e);
        }
        member.close();
        return true;
    }

    private void accept(RendezvousId rendezvous) {
        try (Cleanup onFailure = new Cleanup()) {
            SocketChannel channel = listener.accept();
            if (channel != null) {
                onFailure.add(() -> FramedSocket.closeQuietly(channel));
                greet(FramedSocket.over(channel));
                onFailure.transfer();
            }
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, "a connection was lost as it came in: " + e);
        }
        if (pending.size() > rendezvous.size() + MOST_STRAYS) {
            pending.remove().link.close();
        }
    }

    void greet(FramedSocket link) throws IOException {
        pending.add(new PendingConnection(link));
    }

    private String describeMissing(RendezvousId rendezvous) {
        forgetLostMembers();
        List<Integer> missing =
                expected.stream().filter(rank -> !members.containsKey(rank)).toList();
        String hint = wrongSecrets == 0
                ? "check that every rank has started, with the same SHUNT_RENDEZVOUS"
                : wrongSecrets + " connected with the wrong secret, so check SHUNT_TOKEN";
        return "connect waited " + Deadline.describe(rendezvous.timeout()) + " at " + rendezvous + " for rank "
                + missing.get(0) + (missing.size() > 1 ? " and " + (missing.size() - 1) + " more" : "") + "; " + hint;
    }

    @Override
    public void close() {
        FramedSocket.closeQuietly(listener);
        pending.forEach(connection -> connection.link.close());
        pending.clear();
    }

    /** A connection that has not yet said which rank it is. */
    private final class PendingConnection {
        private final FramedSocket link;
        private final byte[] nonce = RendezvousId.nonce();
        private boolean proved;

        PendingConnection(FramedSocket link) throws IOException {
            this.link = link;
            ByteBuffer challenge = ByteBuffer.allocate(Long.BYTES + nonce.length);
            link.send(new ControlFrame(
                    ControlFrame.CHALLENGE,
                    challenge.putLong(RendezvousId.MAGIC).put(nonce).flip()));
        }

        boolean isFinished(RendezvousId rendezvous) {
            try {
                link.flush();
                ControlFrame frame = link.poll();
                if (frame == null) {
                    return false;
                }
                if (proved) {
                    enrol(frame, rendezvous);
                    return true;
                }
                proved = checkProof(frame, rendezvous);
                return !proved;
            } catch (IOException e) {
                link.close();
                return true;
            }
        }

        private boolean checkProof(ControlFrame frame, RendezvousId rendezvous) throws IOException {
            if (!frame.is(ControlFrame.PROOF, RendezvousId.NONCE_BYTES + RendezvousId.PROOF_BYTES)) {
                throw new IOException("it is not a rank");
            }
            byte[] theirs = frame.take(RendezvousId.NONCE_BYTES);
            if (!MessageDigest.isEqual(
                    frame.take(RendezvousId.PROOF_BYTES), rendezvous.proof("member", nonce, theirs))) {
                wrongSecrets++;
                link.closeWith("wrong secret");
                return false;
            }
            link.trust();
            link.send(ControlFrame.of(ControlFrame.PROOF, rendezvous.proof("root", nonce, theirs)));
            return true;
        }

        /** It has the secret, so it is of this job, and a mistake in its greeting is the job's. */
        private void enrol(ControlFrame hello, RendezvousId rendezvous) {
            ByteBuffer body = hello.body();
            int version = hello.kind() == ControlFrame.HELLO && body.remaining() >= Integer.BYTES ? body.getInt() : -1;
            if (version != RendezvousId.VERSION || body.remaining() != 2 * Integer.BYTES) {
                throw refuse("a rank speaks protocol version " + version + ", but rank 0 speaks " + RendezvousId.VERSION
                        + "; run the same version of Shunt on every rank");
            }
            int rank = body.getInt();
            int size = body.getInt();
            if (size != rendezvous.size()) {
                throw refuse("rank " + rank + " has a world size of " + size + ", but rank 0 has " + rendezvous.size()
                        + "; give every rank the same");
            }
            if (members.containsKey(rank)) {
                forgetLostMembers();
            }
            if (!expected.contains(rank) || members.putIfAbsent(rank, link) != null) {
                throw refuse("two processes say that they are rank " + rank + "; give each a rank of its own");
            }
        }

        private ShuntException refuse(String reason) {
            link.closeWith(reason);
            return new ShuntException(reason);
        }
    }
}
