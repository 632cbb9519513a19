package dev.shunt.comm.internal.launch;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Bootstrap;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Notice;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What both ends of the star have in common: rank 0 collects every rank's message and sends all of them back, and it
 * passes notices on. The sentinel's thread shares the lines, under this object's lock.
 */
abstract class StarEnd implements Bootstrap {
    private final int rank;
    private final int size;
    private final List<Line> lines;
    private final Duration timeout;
    private final Deque<Notice> news = new ArrayDeque<>();
    private volatile boolean aborted;
    private @Nullable Notice departure;
    private @Nullable String failure;

    StarEnd(int rank, int size, List<Line> lines, Duration timeout) {
        this.rank = rank;
        this.size = size;
        this.lines = lines;
        this.timeout = timeout;
    }

    /** Throws a {@link ShuntException} whose message is a reason that any rank could give. */
    abstract List<byte[]> exchange(String purpose, byte[] message);

    @Override
    public final List<byte[]> allGather(String purpose, byte[] message) {
        if (failure == null) {
            try {
                checkNotStopped();
                return exchange(purpose, message);
            } catch (ShuntException e) {
                failure = String.valueOf(e.getMessage());
                sendToAll(Frame.error(failure));
            }
        }
        throw new ShuntException("rank " + rank + ": " + purpose + " cannot finish, because " + failure);
    }

    /** The next frame of a line, if it has come. Throws if it has not and a rank has departed, so it never will. */
    final synchronized @Nullable Frame poll(Line line) {
        pump(line);
        Frame frame = line.take();
        if (frame != null && frame.kind() == Frame.ERROR) {
            throw new ShuntException(frame.text());
        }
        if (frame == null && departure != null) {
            pumpAll(); // one that merely left may have done so because another died
            throw new ShuntException(requireNonNull(departure).cause());
        }
        return frame;
    }

    /** To all at once, so that no notice of what one rank does next overtakes it on the way to another. */
    final synchronized void sendToAll(Frame frame) {
        lines.forEach(line -> line.send(frame));
    }

    final synchronized boolean flush(Line line) {
        return line.flush();
    }

    @Override
    public final void announce(Notice notice) {
        sendToAll(Frame.of(Frame.NOTICE, notice.toBytes()));
    }

    @Override
    public final synchronized @Nullable Notice nextNotice() {
        if (news.isEmpty()) {
            pumpAll();
        }
        return news.poll();
    }

    private void pumpAll() {
        lines.forEach(this::pump);
    }

    private void pump(Line from) {
        from.pump(notice -> {
            news.add(notice);
            if (notice.isDeparture() && (departure == null || isGraver(notice, departure))) {
                departure = notice;
            }
            Frame frame = Frame.of(Frame.NOTICE, notice.toBytes());
            lines.stream().filter(line -> line.peer() != from.peer()).forEach(line -> line.send(frame));
        });
    }

    private static boolean isGraver(Notice notice, Notice other) {
        return notice.kind().compareTo(other.kind()) > 0;
    }

    /** False once the deadline has passed. */
    final boolean pause(long startNs) {
        checkNotStopped();
        return Deadline.pause(startNs, timeout.toNanos());
    }

    final String missed(int peer, String purpose) {
        return "rank " + peer + " did not call " + purpose + " within " + Deadline.describe(timeout);
    }

    static ShuntException outOfTurn(int peer) {
        return new ShuntException(
                "rank " + peer + " sent a garbled frame; run the same version of Shunt on every rank");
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
        lines.forEach(Line::close);
    }
}
