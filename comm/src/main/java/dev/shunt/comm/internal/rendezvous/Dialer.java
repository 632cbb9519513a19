package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.security.MessageDigest;
import java.util.concurrent.locks.LockSupport;

/** The calling side of the handshake in {@link RendezvousId}. */
public final class Dialer {
    private static final long RETRY_NS = 20_000_000;
    private static final int LONGEST_ATTEMPT_MS = 5000;

    private final RendezvousId rendezvous;
    private final FramedSocket link;
    private final long startNs;

    Dialer(RendezvousId rendezvous, FramedSocket link, long startNs) {
        this.rendezvous = rendezvous;
        this.link = link;
        this.startNs = startNs;
    }

    /** A proved connection to the {@link Acceptor} of a peer, which may not have started yet. */
    public static FramedSocket connect(RendezvousId rendezvous, int rank, int peer) {
        return connect(rendezvous, rank, peer, false);
    }

    /** The same to rank 0, once it has admitted all ranks. Until then it may be restarted. */
    static FramedSocket join(RendezvousId rendezvous, int rank) {
        ProcessLimits.checkDescriptors(1, "a connection to rank 0");
        return connect(rendezvous, rank, 0, true);
    }

    private static FramedSocket connect(RendezvousId rendezvous, int rank, int peer, boolean awaitsWelcome) {
        long startNs = System.nanoTime();
        while (true) {
            try {
                return attempt(rendezvous, rank, startNs, awaitsWelcome);
            } catch (IOException e) {
                if (!Deadline.pause(startNs, rendezvous.timeout().toNanos())) {
                    throw new ShuntException(
                            "rank " + rank + ": connect waited " + Deadline.describe(rendezvous.timeout())
                                    + " for rank " + peer + " at " + rendezvous + " (" + e.getMessage()
                                    + "); check that it has started,"
                                    + " with the same SHUNT_RENDEZVOUS, and that no other process had this rank",
                            e);
                }
                LockSupport.parkNanos(RETRY_NS);
            } catch (ShuntException e) {
                throw new ShuntException("rank " + rank + ": " + e.getMessage(), e);
            }
        }
    }

    /** One try, within the deadline that began at {@code startNs}. */
    static FramedSocket attempt(RendezvousId rendezvous, int rank, long startNs, boolean awaitsWelcome)
            throws IOException {
        try (Cleanup onFailure = new Cleanup()) {
            rendezvous.checkStillWanted();
            SocketChannel channel = onFailure.add(SocketChannel.open(), FramedSocket::closeQuietly);
            long leftMs = rendezvous.timeout().toMillis() - (System.nanoTime() - startNs) / 1_000_000;
            int attemptMs = (int) Math.max(1, Math.min(leftMs, LONGEST_ATTEMPT_MS));
            channel.socket().connect(RendezvousId.resolve(rendezvous.address()), attemptMs);
            FramedSocket link = FramedSocket.over(channel);
            new Dialer(rendezvous, link, startNs).shakeHands(rank);
            if (awaitsWelcome) {
                new Dialer(rendezvous, link, System.nanoTime() + BootstrapClient.GRACE.toNanos()).awaitWelcome();
            }
            onFailure.transfer();
            return link;
        }
    }

    void shakeHands(int rank) throws IOException {
        ControlFrame challenge = receive();
        if (!challenge.is(ControlFrame.CHALLENGE, Long.BYTES + RendezvousId.NONCE_BYTES)
                || challenge.body().getLong() != RendezvousId.MAGIC) {
            throw new IOException("what listens there is not Shunt");
        }
        byte[] theirs = challenge.take(RendezvousId.NONCE_BYTES);
        byte[] nonce = RendezvousId.nonce();
        ByteBuffer proof = ByteBuffer.allocate(RendezvousId.NONCE_BYTES + RendezvousId.PROOF_BYTES);
        link.send(new ControlFrame(
                ControlFrame.PROOF,
                proof.put(nonce).put(rendezvous.proof("member", theirs, nonce)).flip()));

        ControlFrame answer = receive();
        if (!answer.is(ControlFrame.PROOF, RendezvousId.PROOF_BYTES)
                || !MessageDigest.isEqual(
                        answer.take(RendezvousId.PROOF_BYTES), rendezvous.proof("root", theirs, nonce))) {
            throw new ShuntException("the process at " + rendezvous + " has another secret; give every rank the same"
                    + " SHUNT_TOKEN, or if it belongs to another job, set SHUNT_RENDEZVOUS to a free port");
        }
        link.trust();
        ByteBuffer hello = ByteBuffer.allocate(3 * Integer.BYTES);
        link.send(new ControlFrame(
                ControlFrame.HELLO,
                hello.putInt(RendezvousId.VERSION)
                        .putInt(rank)
                        .putInt(rendezvous.size())
                        .flip()));
    }

    private void awaitWelcome() throws IOException {
        ControlFrame frame = receive();
        if (frame.kind() != ControlFrame.WELCOME) {
            throw new ShuntException(frame.kind() == ControlFrame.ERROR ? frame.text() : SocketBootstrap.garbled(0));
        }
    }

    private ControlFrame receive() throws IOException {
        while (true) {
            ControlFrame frame = link.poll();
            if (frame != null) {
                return frame;
            }
            link.flush();
            rendezvous.checkStillWanted();
            if (!Deadline.pause(startNs, rendezvous.timeout().toNanos())) {
                throw new SocketTimeoutException("it did not answer");
            }
        }
    }
}
