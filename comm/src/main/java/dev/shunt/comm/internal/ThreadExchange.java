package dev.shunt.comm.internal;

import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.jspecify.annotations.Nullable;

/** The all-gather of ranks that are threads. */
final class ThreadExchange {
    private static final Map<String, ThreadExchange> GATHERING = new ConcurrentHashMap<>();

    private final AtomicInteger joined = new AtomicInteger();
    private final int ranks;
    private final Duration timeout;
    private final AtomicLongArray posted;

    // Two sets of slots suffice: a rank posts round n+2 only after all have posted n+1, and so have read n.
    private final AtomicReferenceArray<byte[]> messages;

    // Why each rank has left, if it has, so that the others need not wait out the deadline.
    private final AtomicReferenceArray<@Nullable String> departures;

    private final List<Notice> notices = new CopyOnWriteArrayList<>();

    ThreadExchange(int ranks, Duration timeout) {
        this.ranks = ranks;
        this.timeout = timeout;
        posted = new AtomicLongArray(ranks);
        messages = new AtomicReferenceArray<>(2 * ranks);
        departures = new AtomicReferenceArray<>(ranks);
    }

    /** The end of an exchange that ranks find by name, made by whichever comes first. */
    static Bootstrap join(String name, int rank, int ranks, Duration timeout) {
        ThreadExchange exchange = GATHERING.computeIfAbsent(name, unused -> new ThreadExchange(ranks, timeout));
        if (exchange.joined.incrementAndGet() == ranks) {
            GATHERING.remove(name);
        }
        return exchange.endOf(rank);
    }

    Bootstrap endOf(int rank) {
        return new End(rank);
    }

    private final class End implements Bootstrap {
        private final int rank;
        private int noticesRead;

        End(int rank) {
            this.rank = rank;
        }

        @Override
        public int rank() {
            return rank;
        }

        @Override
        public int size() {
            return ranks;
        }

        @Override
        public List<byte[]> allGather(String purpose, byte[] message) {
            checkPresent(rank, purpose);
            long round = posted.get(rank) + 1;
            int slots = (int) (round % 2) * ranks;
            messages.set(slots + rank, message);
            posted.set(rank, round);

            List<byte[]> all = new ArrayList<>();
            long startNs = System.nanoTime();
            for (int peer = 0; peer < ranks; peer++) {
                await(peer, round, purpose, startNs);
                all.add(messages.get(slots + peer));
            }
            return all;
        }

        private void await(int peer, long round, String purpose, long startNs) {
            while (true) {
                boolean departed = departures.get(peer) != null; // read first: it may post and then leave
                if (posted.get(peer) >= round) {
                    return;
                }
                checkPresent(departed ? peer : rank, purpose);
                if (Thread.currentThread().isInterrupted()) {
                    throw leave(purpose + " was interrupted");
                }
                if (!Deadline.pause(startNs, timeout.toNanos())) {
                    throw leave(purpose + " waited " + Deadline.describe(timeout) + " for rank " + peer
                            + "; it has died or did not call " + purpose);
                }
            }
        }

        private void checkPresent(int who, String purpose) {
            String reason = departures.get(who);
            if (reason != null) {
                departures.compareAndSet(rank, null, reason);
                throw new ShuntException("rank " + rank + ": " + purpose + " cannot finish, because " + reason);
            }
        }

        private ShuntException leave(String problem) {
            posted.decrementAndGet(rank); // a peer that comes late must not succeed alone
            departures.compareAndSet(rank, null, "on rank " + rank + " " + problem);
            return new ShuntException("rank " + rank + ": " + problem);
        }

        @Override
        public void announce(Notice notice) {
            if (notice.isDeparture()) {
                departures.compareAndSet(rank, null, notice.cause());
            }
            notices.add(notice);
        }

        @Override
        public synchronized @Nullable Notice nextNotice() {
            while (noticesRead < notices.size()) {
                Notice notice = notices.get(noticesRead++);
                if (notice.rank() != rank) {
                    return notice;
                }
            }
            return null;
        }

        @Override
        public void abort() {
            departures.compareAndSet(rank, null, "rank " + rank + " was aborted");
        }

        @Override
        public void close() {
            departures.compareAndSet(rank, null, "rank " + rank + " has closed its communicator");
        }
    }
}
