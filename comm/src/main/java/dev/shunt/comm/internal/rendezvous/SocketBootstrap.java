package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.Contribution;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * What both ends of the star have in common: rank 0 collects every rank's message and sends all of them back, and it
 * passes notices on. The failure detector's thread shares the channels, under this object's lock.
 */
abstract class SocketBootstrap implements Bootstrap {
    private final int rank;
    private final int size;
    private final List<ControlChannel> channels;
    private final Deque<FailureNotice> news = new ArrayDeque<>();
    private volatile boolean aborted;
    private @Nullable FailureNotice departure;
    private @Nullable String fatalError;
    private @Nullable String failure;

    SocketBootstrap(int rank, int size, List<ControlChannel> channels) {
        this.rank = rank;
        this.size = size;
        this.channels = channels;
    }

    /** The ranks' messages, or why this all-gather has failed on all of them, which leaves them in step. */
    record Answer(List<byte[]> messages, @Nullable String refusal) {
        static Answer refusing(String reason) {
            return new Answer(List.of(), reason);
        }
    }

    /** If no later one can succeed either, it throws with a reason that any rank could give. */
    abstract Answer exchange(Contribution own, Duration timeout);

    /** Takes a frame of an all-gather, under the lock and on any thread. False if it is garbled or out of turn. */
    abstract boolean accept(int peer, ControlFrame frame);

    @Override
    public final List<byte[]> allGather(Contribution own, Duration timeout) {
        String reason = failure;
        if (reason == null) {
            try {
                checkNotStopped();
                checkInStep();
                Answer answer = exchange(own, timeout);
                if (answer.refusal == null) {
                    return answer.messages;
                }
                reason = answer.refusal;
            } catch (ShuntException e) {
                reason = String.valueOf(e.getMessage());
                failure = reason;
                sendToAll(ControlFrame.error(reason));
            }
        }
        throw new ShuntException("rank " + rank + ": " + own.call() + " cannot finish, because " + reason);
    }

    /**
     * Reads the channels, and then asks {@code result}. Throws if that is null and a rank is lost, so it will stay so.
     */
    final synchronized <T> @Nullable T poll(Supplier<@Nullable T> result) {
        pumpAll();
        T found = result.get();
        if (found == null) {
            checkInStep();
            if (departure != null) {
                throw new ShuntException(departure.cause());
            }
        }
        return found;
    }

    /** Under the lock: the ranks are out of step, so this all-gather or the next fails, and all after it. */
    final void giveUpForGood(String reason) {
        fatalError = reason;
    }

    /** To all at once, so that no notice of what one rank does next overtakes it on the way to another. */
    final synchronized void sendToAll(ControlFrame frame) {
        channels.forEach(channel -> channel.send(frame));
    }

    final synchronized boolean flush(ControlChannel channel) {
        return channel.flush();
    }

    @Override
    public final void announce(FailureNotice notice) {
        sendToAll(ControlFrame.of(ControlFrame.NOTICE, notice.toBytes()));
    }

    @Override
    public final synchronized @Nullable FailureNotice nextNotice() {
        if (news.isEmpty()) {
            pumpAll();
        }
        return news.poll();
    }

    // A frame from each channel in turn, so that a rank that has waited in one's backlog is not taken for missing.
    private void pumpAll() {
        for (boolean any = true; any; ) {
            any = false;
            for (ControlChannel channel : channels) {
                any |= pump(channel);
            }
        }
    }

    private boolean pump(ControlChannel from) {
        ControlFrame frame = from.pump(notice -> passOn(from, notice));
        if (frame != null && fatalError == null) {
            if (frame.kind() == ControlFrame.ERROR) {
                fatalError = frame.text();
            } else if (!accept(from.peer(), frame)) {
                fatalError = garbled(from.peer());
            }
        }
        return frame != null;
    }

    private void passOn(ControlChannel from, FailureNotice notice) {
        news.add(notice);
        if (notice.isDeparture() && (departure == null || isGraver(notice, departure))) {
            departure = notice;
        }
        ControlFrame frame = ControlFrame.of(ControlFrame.NOTICE, notice.toBytes());
        channels.stream().filter(channel -> channel.peer() != from.peer()).forEach(channel -> channel.send(frame));
    }

    private static boolean isGraver(FailureNotice notice, FailureNotice other) {
        return notice.kind().compareTo(other.kind()) > 0;
    }

    /** False once the deadline has passed. */
    final boolean pause(long startNs, Duration timeout) {
        checkNotStopped();
        return Deadline.pause(startNs, timeout.toNanos());
    }

    static String missed(int peer, String call, String timeout) {
        return "rank " + peer + " did not call " + call + " within " + timeout;
    }

    static String garbled(int peer) {
        return "rank " + peer + " sent a garbled frame; run the same version of Shunt on every rank";
    }

    private synchronized void checkInStep() {
        if (fatalError != null) {
            throw new ShuntException(fatalError);
        }
    }

    private void checkNotStopped() {
        if (aborted || Thread.currentThread().isInterrupted()) {
            throw new ShuntException("rank " + rank + " was " + (aborted ? "aborted" : "interrupted"));
        }
    }

    @Override
    public final int rank() {
        return rank;
    }

    @Override
    public final int size() {
        return size;
    }

    @Override
    public final void abort() {
        aborted = true;
    }

    @Override
    public final synchronized void close() {
        channels.forEach(ControlChannel::close);
    }
}
