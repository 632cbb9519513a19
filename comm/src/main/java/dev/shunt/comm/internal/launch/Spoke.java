package dev.shunt.comm.internal.launch;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.comm.internal.Contribution;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The end of the star at every rank but 0. */
public final class Spoke extends StarEnd {
    /** Only rank 0 knows who is missing, so it gets this long past the deadline to say. */
    static final Duration GRACE = Duration.ofSeconds(1);

    private boolean asking;
    private @Nullable Frame reply;

    // All-gathers that were given up with no word from rank 0, whose process may be paused.
    private int unanswered;

    Spoke(int rank, int size, Line root) {
        super(rank, size, List.of(root));
    }

    /** Connects to rank 0, which may not have started yet, and waits until all ranks have. */
    public static Bootstrap join(Invitation invitation, int rank) {
        return new Spoke(rank, invitation.size(), new Line(0, invitation.size(), Dialer.join(invitation, rank)));
    }

    @Override
    Answer exchange(Contribution own, Duration timeout) {
        ask(Frame.of(own));
        Frame frame = awaitReply(timeout);
        if (frame == null) {
            sendToAll(Frame.ofText(Frame.GIVING_UP, own.call() + "\n" + Deadline.describe(timeout)));
            frame = awaitReply(GRACE);
        }
        if (frame == null) {
            frame = stopAsking();
        }
        if (frame == null) {
            return Answer.refusing(missed(0, own.call(), Deadline.describe(timeout)));
        }
        return frame.kind() == Frame.REFUSAL ? Answer.refusing(frame.text()) : new Answer(unpack(frame), null);
    }

    @Override
    boolean accept(int peer, Frame frame) {
        if (unanswered > 0) {
            unanswered--;
            if (frame.kind() == Frame.MESSAGE) {
                giveUpForGood(
                        "rank " + rank() + " gave up a call that then succeeded on the others; raise the timeout");
            }
        } else if (asking) {
            asking = false;
            reply = frame;
        } else {
            return false;
        }
        return frame.kind() == Frame.MESSAGE || frame.kind() == Frame.REFUSAL;
    }

    private synchronized void ask(Frame contribution) {
        asking = true;
        reply = null;
        sendToAll(contribution);
    }

    /** Returns the reply, which may have come meanwhile. */
    private synchronized @Nullable Frame stopAsking() {
        unanswered += asking ? 1 : 0;
        asking = false;
        return takeReply();
    }

    private @Nullable Frame takeReply() {
        Frame frame = reply;
        reply = null;
        return frame;
    }

    /** Null at the deadline. */
    private @Nullable Frame awaitReply(Duration timeout) {
        long startNs = System.nanoTime();
        Frame frame = poll(this::takeReply);
        while (frame == null && pause(startNs, timeout)) {
            frame = poll(this::takeReply);
        }
        return frame;
    }

    private List<byte[]> unpack(Frame frame) {
        List<byte[]> messages = new ArrayList<>();
        while (messages.size() < size()) {
            int bytes = frame.body().remaining() >= Integer.BYTES ? frame.body().getInt() : -1;
            if (frame.kind() != Frame.MESSAGE
                    || bytes < 0
                    || bytes > frame.body().remaining()) {
                throw new ShuntException(garbled(0));
            }
            messages.add(frame.take(bytes));
        }
        return messages;
    }
}
