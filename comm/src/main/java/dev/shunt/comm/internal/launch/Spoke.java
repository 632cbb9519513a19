package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Notice;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The end of the star at every rank but 0. */
public final class Spoke extends StarEnd {
    // Only rank 0 knows who is missing, so it gets this long past the deadline to say.
    private static final long GRACE_NS = 1_000_000_000;

    private final Line root;

    Spoke(int rank, int size, Line root, Duration timeout) {
        super(rank, size, List.of(root), timeout);
        this.root = root;
    }

    /** Connects to rank 0, which may not have started yet, and waits until all ranks have. */
    public static Bootstrap join(Invitation invitation, int rank) {
        Line root = new Line(0, invitation.size(), Dialer.connect(invitation, rank, 0));
        Spoke spoke = new Spoke(rank, invitation.size(), root, invitation.timeout());
        try {
            Frame frame = spoke.receive(System.nanoTime() + GRACE_NS);
            if (frame == null || frame.kind() != Frame.WELCOME) {
                throw frame == null ? new ShuntException(spoke.missed(0, "connect")) : outOfTurn(0);
            }
            return spoke;
        } catch (ShuntException e) {
            spoke.announce(Notice.of(Notice.Kind.QUIT, rank, String.valueOf(e.getMessage())));
            spoke.close();
            throw new ShuntException("rank " + rank + ": " + e.getMessage(), e);
        }
    }

    @Override
    List<byte[]> exchange(String purpose, byte[] message) {
        sendToAll(Frame.of(Frame.MESSAGE, message));
        Frame reply = receive(System.nanoTime());
        if (reply == null) {
            askWhoIsMissing();
            throw new ShuntException(missed(0, purpose));
        }
        if (reply.kind() != Frame.MESSAGE) {
            throw outOfTurn(0);
        }
        return unpack(reply);
    }

    /** Throws rank 0's answer, if it gives one. */
    private void askWhoIsMissing() {
        sendToAll(Frame.of(Frame.GIVING_UP, new byte[0]));
        long startNs = System.nanoTime();
        Frame frame = poll(root);
        while (frame == null && Deadline.pause(startNs, GRACE_NS)) {
            frame = poll(root);
        }
    }

    private List<byte[]> unpack(Frame reply) {
        List<byte[]> messages = new ArrayList<>();
        while (messages.size() < size()) {
            int bytes = reply.body().remaining() >= Integer.BYTES ? reply.body().getInt() : -1;
            if (bytes < 0 || bytes > reply.body().remaining()) {
                throw outOfTurn(0);
            }
            messages.add(reply.take(bytes));
        }
        return messages;
    }

    /** Null at the deadline. */
    private @Nullable Frame receive(long startNs) {
        Frame frame = poll(root);
        while (frame == null && pause(startNs)) {
            frame = poll(root);
        }
        return frame;
    }
}
