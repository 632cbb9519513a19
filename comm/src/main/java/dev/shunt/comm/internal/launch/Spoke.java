package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;

/** The end of the star at every rank but 0. */
public final class Spoke extends StarEnd {
    private static final long RETRY_NS = 20_000_000;

    // Only rank 0 knows who is missing, so it gets this long past the deadline to say.
    private static final long GRACE_NS = 1_000_000_000;

    private final Link root;

    private Spoke(int rank, Link root, Invitation invitation) {
        super(rank, invitation.size(), List.of(root), invitation.timeout());
        this.root = root;
    }

    /** Connects to rank 0, which may not have started yet, and waits until all ranks have. */
    public static Bootstrap join(Invitation invitation, int rank) {
        Spoke spoke = dial(invitation, rank, 0);
        try {
            expect(Frame.WELCOME, spoke.receive(System.nanoTime() + GRACE_NS));
            return spoke;
        } catch (IOException | ShuntException e) {
            spoke.close();
            String reason = e instanceof IOException broken ? lost(0, broken).getMessage() : e.getMessage();
            throw new ShuntException("rank " + rank + ": " + reason, e);
        }
    }

    /** A proved connection to the {@link Reception} of any peer. */
    public static Link connect(Invitation invitation, int rank, int peer) {
        return dial(invitation, rank, peer).root;
    }

    private static Spoke dial(Invitation invitation, int rank, int peer) {
        long startNs = System.nanoTime();
        while (true) {
            try (Cleanup onFailure = new Cleanup()) {
                SocketChannel channel = onFailure.add(SocketChannel.open(), Link::closeQuietly);
                long leftMs = invitation.timeout().toMillis() - (System.nanoTime() - startNs) / 1_000_000;
                channel.socket()
                        .connect(Invitation.resolve(invitation.address()), (int) Math.max(1, Math.min(leftMs, 5000)));
                Spoke spoke = new Spoke(rank, new Link(channel), invitation);
                spoke.prove(invitation, startNs);
                spoke.greet(invitation);
                onFailure.transfer();
                return spoke;
            } catch (IOException e) {
                if (Thread.currentThread().isInterrupted()
                        || !Deadline.pause(startNs, invitation.timeout().toNanos())) {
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

    private void prove(Invitation invitation, long startNs) throws IOException {
        Frame challenge = receive(startNs);
        if (!challenge.is(Frame.CHALLENGE, Long.BYTES + Invitation.NONCE_BYTES)
                || challenge.body().getLong() != Invitation.MAGIC) {
            throw new IOException("what listens there is not Shunt");
        }
        byte[] theirs = challenge.take(Invitation.NONCE_BYTES);
        byte[] nonce = Invitation.nonce();
        ByteBuffer proof = ByteBuffer.allocate(Invitation.NONCE_BYTES + Invitation.PROOF_BYTES);
        root.send(new Frame(
                Frame.PROOF,
                proof.put(nonce).put(invitation.proof("member", theirs, nonce)).flip()));

        Frame answer = receive(startNs);
        if (!answer.is(Frame.PROOF, Invitation.PROOF_BYTES)
                || !MessageDigest.isEqual(
                        answer.take(Invitation.PROOF_BYTES), invitation.proof("root", theirs, nonce))) {
            throw new ShuntException("the process at " + invitation + " has another secret; give every rank the same"
                    + " SHUNT_TOKEN, or if it belongs to another job, set SHUNT_RENDEZVOUS to a free port");
        }
        root.trust();
    }

    private void greet(Invitation invitation) throws IOException {
        ByteBuffer hello = ByteBuffer.allocate(3 * Integer.BYTES);
        root.send(new Frame(
                Frame.HELLO,
                hello.putInt(Invitation.VERSION)
                        .putInt(rank())
                        .putInt(invitation.size())
                        .flip()));
    }

    @Override
    List<byte[]> exchange(String purpose, byte[] message) {
        try {
            sendOrHearWhyNot(Frame.of(Frame.MESSAGE, message));
            Frame reply;
            try {
                reply = receive(System.nanoTime());
            } catch (SocketTimeoutException e) {
                throw new ShuntException(askWhoIsMissing().orElse(missed(0, purpose)), e);
            }
            return unpack(expect(Frame.MESSAGE, reply));
        } catch (IOException e) {
            throw lost(0, e);
        }
    }

    /** If rank 0 has gone, it may have left its reason behind. */
    private void sendOrHearWhyNot(Frame frame) throws IOException {
        Frame early = root.poll();
        if (early != null) {
            expect(Frame.ERROR, early);
        }
        root.send(frame);
    }

    private Optional<String> askWhoIsMissing() throws IOException {
        root.send(Frame.of(Frame.GIVING_UP, new byte[0]));
        long startNs = System.nanoTime();
        Frame frame = root.poll();
        while (frame == null && Deadline.pause(startNs, GRACE_NS)) {
            frame = root.poll();
        }
        return Optional.ofNullable(frame)
                .filter(answer -> answer.kind() == Frame.ERROR)
                .map(Frame::text);
    }

    private List<byte[]> unpack(Frame reply) throws IOException {
        List<byte[]> messages = new ArrayList<>();
        while (messages.size() < size()) {
            int bytes = reply.body().remaining() >= Integer.BYTES ? reply.body().getInt() : -1;
            if (bytes < 0 || bytes > reply.body().remaining()) {
                throw new IOException("its reply is cut short");
            }
            messages.add(reply.take(bytes));
        }
        return messages;
    }

    private static Frame expect(byte kind, Frame frame) throws IOException {
        if (frame.kind() == Frame.ERROR) {
            throw new ShuntException(frame.text());
        }
        if (frame.kind() != kind) {
            throw new IOException("it sent a frame out of turn");
        }
        return frame;
    }

    private Frame receive(long startNs) throws IOException {
        while (true) {
            Frame frame = root.poll();
            if (frame != null) {
                return frame;
            }
            root.flush();
            if (!pause(startNs)) {
                throw new SocketTimeoutException("it did not answer");
            }
        }
    }
}
