package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.ProcessLimits;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.security.MessageDigest;
import java.util.concurrent.locks.LockSupport;

/** The calling side of the handshake in {@link Invitation}. */
public final class Dialer {
    private static final long RETRY_NS = 20_000_000;
    private static final int LONGEST_ATTEMPT_MS = 5000;

    private final Invitation invitation;
    private final Link link;
    private final long startNs;

    Dialer(Invitation invitation, Link link, long startNs) {
        this.invitation = invitation;
        this.link = link;
        this.startNs = startNs;
    }

    /** A proved connection to the {@link Reception} of a peer, which may not have started yet. */
    public static Link connect(Invitation invitation, int rank, int peer) {
        return connect(invitation, rank, peer, false);
    }

    /** The same to rank 0, once it has admitted all ranks. Until then it may be restarted. */
    static Link join(Invitation invitation, int rank) {
        ProcessLimits.checkDescriptors(1, "a connection to rank 0");
        return connect(invitation, rank, 0, true);
    }

    private static Link connect(Invitation invitation, int rank, int peer, boolean awaitsWelcome) {
        long startNs = System.nanoTime();
        while (true) {
            try (Cleanup onFailure = new Cleanup()) {
                invitation.checkStillWanted();
                SocketChannel channel = onFailure.add(SocketChannel.open(), Link::closeQuietly);
                long leftMs = invitation.timeout().toMillis() - (System.nanoTime() - startNs) / 1_000_000;
                int attemptMs = (int) Math.max(1, Math.min(leftMs, LONGEST_ATTEMPT_MS));
                channel.socket().connect(Invitation.resolve(invitation.address()), attemptMs);
                Link link = Link.over(channel);
                new Dialer(invitation, link, startNs).shakeHands(rank);
                if (awaitsWelcome) {
                    new Dialer(invitation, link, System.nanoTime() + Spoke.GRACE.toNanos()).awaitWelcome();
                }
                onFailure.transfer();
                return link;
            } catch (IOException e) {
                if (!Deadline.pause(startNs, invitation.timeout().toNanos())) {
                    throw new ShuntException(
                            "rank " + rank + ": connect waited " + Deadline.describe(invitation.timeout())
                                    + " for rank " + peer + " at " + invitation + " (" + e.getMessage()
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

    void shakeHands(int rank) throws IOException {
        Frame challenge = receive();
        if (!challenge.is(Frame.CHALLENGE, Long.BYTES + Invitation.NONCE_BYTES)
                || challenge.body().getLong() != Invitation.MAGIC) {
            throw new IOException("what listens there is not Shunt");
        }
        byte[] theirs = challenge.take(Invitation.NONCE_BYTES);
        byte[] nonce = Invitation.nonce();
        ByteBuffer proof = ByteBuffer.allocate(Invitation.NONCE_BYTES + Invitation.PROOF_BYTES);
        link.send(new Frame(
                Frame.PROOF,
                proof.put(nonce).put(invitation.proof("member", theirs, nonce)).flip()));

        Frame answer = receive();
        if (!answer.is(Frame.PROOF, Invitation.PROOF_BYTES)
                || !MessageDigest.isEqual(
                        answer.take(Invitation.PROOF_BYTES), invitation.proof("root", theirs, nonce))) {
            throw new ShuntException("the process at " + invitation + " has another secret; give every rank the same"
                    + " SHUNT_TOKEN, or if it belongs to another job, set SHUNT_RENDEZVOUS to a free port");
        }
        link.trust();
        ByteBuffer hello = ByteBuffer.allocate(3 * Integer.BYTES);
        link.send(new Frame(
                Frame.HELLO,
                hello.putInt(Invitation.VERSION)
                        .putInt(rank)
                        .putInt(invitation.size())
                        .flip()));
    }

    private void awaitWelcome() throws IOException {
        Frame frame = receive();
        if (frame.kind() != Frame.WELCOME) {
            throw new ShuntException(frame.kind() == Frame.ERROR ? frame.text() : StarEnd.garbled(0));
        }
    }

    private Frame receive() throws IOException {
        while (true) {
            Frame frame = link.poll();
            if (frame != null) {
                return frame;
            }
            link.flush();
            invitation.checkStillWanted();
            if (!Deadline.pause(startNs, invitation.timeout().toNanos())) {
                throw new SocketTimeoutException("it did not answer");
            }
        }
    }
}
