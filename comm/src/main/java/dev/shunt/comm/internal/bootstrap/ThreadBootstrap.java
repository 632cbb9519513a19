package dev.shunt.comm.internal.bootstrap;

import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.ShuntException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.jspecify.annotations.Nullable;

/** The all-gather of ranks that are threads. */
public final class ThreadBootstrap {
    private static final Map<String, ThreadBootstrap> GATHERING = new ConcurrentHashMap<>();

    private final AtomicInteger joined = new AtomicInteger();
    private final int ranks;
    private final GatherCoordinator coordinator;
    private final AtomicReferenceArray<@Nullable Answer> answers;
    private final List<FailureNotice> notices = new CopyOnWriteArrayList<>();

    // Why the first rank to leave did so. The others then need not wait out the deadline.
    private final AtomicReference<@Nullable String> departure = new AtomicReference<>();

    private record Answer(List<byte[]> messages, @Nullable String refusal) {}

    public ThreadBootstrap(int ranks) {
        this.ranks = ranks;
        answers = new AtomicReferenceArray<>(ranks);
        coordinator = new GatherCoordinator(ranks, (reason, rank) -> answers.set(rank, new Answer(List.of(), reason)));
    }

    /** The end of an exchange that ranks find by name, made by whichever comes first. */
    public static Bootstrap join(String name, int rank, int ranks) {
        ThreadBootstrap exchange = GATHERING.computeIfAbsent(name, unused -> new ThreadBootstrap(ranks));
        if (exchange.joined.incrementAndGet() == ranks) {
            GATHERING.remove(name);
        }
        return exchange.endOf(rank);
    }

    public Bootstrap endOf(int rank) {
        return new End(rank);
    }

    private synchronized void contribute(int rank, Contribution contribution) {
        answers.set(rank, null);
        coordinator.contribute(rank, contribution);
        List<byte[]> messages = departure.get() == null ? coordinator.complete() : null;
        for (int peer = 0; messages != null && peer < ranks; peer++) {
            answers.set(peer, new Answer(messages, null));
        }
    }

    /** Returns the rank's answer, which may have come meanwhile. */
    private synchronized Answer withdraw(int rank, String reason) {
        departure.compareAndSet(null, reason);
        coordinator.withdraw(rank);
        return Objects.requireNonNullElse(answers.get(rank), new Answer(List.of(), reason));
    }

    /** Likewise. */
    private synchronized Answer giveUp(int rank, String call, Duration timeout) {
        coordinator.giveUp(
                rank,
                missing -> "on rank " + rank + " " + call + " waited " + Deadline.describe(timeout) + " for rank "
                        + missing + "; it has died or did not call " + call);
        return Objects.requireNonNull(answers.get(rank));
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
        public List<byte[]> allGather(Contribution own, Duration timeout) {
            contribute(rank, own);
            Answer answer = await(own.call(), timeout);
            if (answer.refusal == null) {
                return answer.messages;
            }
            String ofOwn = "on rank " + rank + " ";
            throw new ShuntException("rank " + rank + ": "
                    + (answer.refusal.startsWith(ofOwn + own.call() + " ")
                            ? answer.refusal.substring(ofOwn.length())
                            : own.call() + " cannot finish, because " + answer.refusal));
        }

        private Answer await(String call, Duration timeout) {
            long startNs = System.nanoTime();
            while (true) {
                Answer answer = answers.get(rank);
                String departed = departure.get();
                if (answer != null) {
                    return answer;
                } else if (departed != null) {
                    return withdraw(rank, departed);
                } else if (Thread.currentThread().isInterrupted()) {
                    return withdraw(rank, "on rank " + rank + " " + call + " was interrupted");
                } else if (!Deadline.pause(startNs, timeout.toNanos())) {
                    return giveUp(rank, call, timeout);
                }
            }
        }

        @Override
        public void announce(FailureNotice notice) {
            if (notice.isDeparture()) {
                departure.compareAndSet(null, notice.cause());
            }
            notices.add(notice);
        }

        @Override
        public synchronized @Nullable FailureNotice nextNotice() {
            while (noticesRead < notices.size()) {
                FailureNotice notice = notices.get(noticesRead++);
                if (notice.rank() != rank) {
                    return notice;
                }
            }
            return null;
        }

        @Override
        public void abort() {
            departure.compareAndSet(null, "rank " + rank + " was aborted");
        }

        @Override
        public void close() {
            departure.compareAndSet(null, "rank " + rank + " has closed its communicator");
        }
    }
}
