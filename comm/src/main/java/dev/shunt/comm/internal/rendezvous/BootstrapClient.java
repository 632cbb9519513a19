package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The end of the star at every rank but 0. */
public final class BootstrapClient extends SocketBootstrap {
    /** Only rank 0 knows who is missing, so it gets this long past the deadline to say. */
    static final Duration GRACE = Duration.ofSeconds(1);

    private final ControlChannel root;
    private boolean asking;
    private boolean answered = true;
    private @Nullable ControlFrame reply;

    // All-gathers that were given up with no word from rank 0, whose process may be paused.
    private int unanswered;

    BootstrapClient(int rank, int size, ControlChannel root) {
        super(rank, size, List.of(root));
        this.root = root;
    }

    /** Connects to rank 0, which may not have started yet, and waits until all ranks have. */
    public static Bootstrap join(RendezvousId rendezvous, int rank) {
        return new BootstrapClient(
                rank, rendezvous.size(), new ControlChannel(0, rendezvous.size(), Dialer.join(rendezvous, rank)));
    }

    @Override
    Answer exchange(Contribution own, Duration timeout) {
        answered = false;
        ask(ControlFrame.of(own));
        ControlFrame frame = awaitReply(timeout);
        if (frame == null) {
            sendToAll(ControlFrame.ofText(ControlFrame.GIVING_UP, own.call() + "\n" + Deadline.describe(timeout)));
            frame = awaitReply(GRACE);
        }
        if (frame == null) {
            frame = stopAsking();
        }
        if (frame == null) {
            return Answer.refusing(missed(0, own.call(), Deadline.describe(timeout)));
        }
        answered = true;
        return frame.kind() == ControlFrame.REFUSAL ? Answer.refusing(frame.text()) : new Answer(unpack(frame), null);
    }

    // Rank 0 may have died while it sent its answer. If it passed on another rank's departure, it had not answered.
    @Override
    public synchronized boolean failedOnAll() {
        return answered || (unanswered == 0 && !root.hasEnded());
    }

    @Override
    boolean accept(int peer, ControlFrame frame) {
        if (unanswered > 0) {
            unanswered--;
            if (frame.kind() == ControlFrame.MESSAGE) {
                giveUpForGood(
                        "rank " + rank() + " gave up a call that then succeeded on the others; raise the timeout");
            }
        } else if (asking) {
            asking = false;
            reply = frame;
        } else {
            return false;
        }
        return frame.kind() == ControlFrame.MESSAGE || frame.kind() == ControlFrame.REFUSAL;
    }

    private synchronized void ask(ControlFrame contribution) {
        asking = true;
        reply = null;
        sendToAll(contribution);
    }

    /** Returns the reply, which may have come meanwhile. */
    private synchronized @Nullable ControlFrame stopAsking() {
        unanswered += asking ? 1 : 0;
        asking = false;
        return takeReply();
    }

    private @Nullable ControlFrame takeReply() {
        ControlFrame frame = reply;
        reply = null;
        return frame;
    }

    /** Null at the deadline. */
    private @Nullable ControlFrame awaitReply(Duration timeout) {
        long startNs = System.nanoTime();
        ControlFrame frame = poll(this::takeReply);
        while (frame == null && pause(startNs, timeout)) {
            frame = poll(this::takeReply);
        }
        return frame;
    }

    private List<byte[]> unpack(ControlFrame frame) {
        List<byte[]> messages = new ArrayList<>();
        while (messages.size() < size()) {
            int bytes = frame.body().remaining() >= Integer.BYTES ? frame.body().getInt() : -1;
            if (frame.kind() != ControlFrame.MESSAGE
                    || bytes < 0
                    || bytes > frame.body().remaining()) {
                throw new ShuntException(garbled(0));
            }
            messages.add(frame.take(bytes));
        }
        return messages;
    }
}
