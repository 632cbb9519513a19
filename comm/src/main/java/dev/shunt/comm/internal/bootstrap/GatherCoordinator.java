package dev.shunt.comm.internal.bootstrap;

import static java.util.Objects.requireNonNull;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.IntFunction;
import java.util.function.ObjIntConsumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Decides in one place whether each all-gather succeeds, so that ranks are still in step after one has failed. Every
 * contribution is answered once: by a refusal, or by {@link #complete}. Its caller provides the lock.
 */
public final class GatherCoordinator {
    private final int ranks;
    private final ObjIntConsumer<String> refusals;
    private final NavigableMap<Integer, Contribution> waiting = new TreeMap<>();

    // By rank: the all-gathers that the others gave up before it came.
    private final List<Deque<Missed>> missed;

    private record Missed(String call, boolean opensCall, String reason) {
        boolean is(Contribution contribution) {
            return opensCall == contribution.opensCall() && call.equals(contribution.call());
        }
    }

    /** @param refusals takes words that any rank could give after "because", and the rank to tell */
    public GatherCoordinator(int ranks, ObjIntConsumer<String> refusals) {
        this.ranks = ranks;
        this.refusals = refusals;
        missed = Stream.<Deque<Missed>>generate(ArrayDeque::new).limit(ranks).toList();
    }

    public boolean isWaiting(int rank) {
        return waiting.containsKey(rank);
    }

    public void contribute(int rank, Contribution contribution) {
        // A late rank fails as the others did. One that begins another call has skipped theirs.
        Deque<Missed> own = missed.get(rank);
        while (contribution.opensCall() && !own.isEmpty() && !own.element().is(contribution)) {
            own.remove();
        }
        if (!own.isEmpty()) {
            refusals.accept((own.element().is(contribution) ? own.remove() : own.element()).reason(), rank);
            return;
        }

        // A rank that opens a call while others are inside one has been thrown out of that one.
        Map.Entry<Integer, Contribution> other = waiting.firstEntry();
        if (other != null && other.getValue().opensCall() != contribution.opensCall()) {
            if (!contribution.opensCall()) {
                refusals.accept(leftEarly(other.getKey()), rank);
                return;
            }
            refuseWaiting(leftEarly(rank));
        }
        waiting.put(rank, contribution);
    }

    /** Every rank's message, by rank, once all have contributed. */
    public @Nullable List<byte[]> complete() {
        if (waiting.size() < ranks) {
            return null;
        }
        List<byte[]> messages =
                waiting.values().stream().map(Contribution::message).toList();
        waiting.clear();
        return messages;
    }

    /** Fails the all-gather on all ranks, unless this one has had its answer. The reason names a missing rank. */
    public void giveUp(int rank, IntFunction<String> reasonFor) {
        if (!isWaiting(rank)) {
            return;
        }
        Contribution given = requireNonNull(waiting.get(rank));
        int[] absent =
                IntStream.range(0, ranks).filter(peer -> !isWaiting(peer)).toArray();
        String reason = absent.length > 0 ? reasonFor.apply(absent[0]) : "rank " + rank + " had stopped waiting for it";
        for (int peer : absent) {
            missed.get(peer).add(new Missed(given.call(), given.opensCall(), reason));
        }
        refuseWaiting(reason);
    }

    /** For a rank that will take no further part. */
    public void withdraw(int rank) {
        waiting.remove(rank);
    }

    private void refuseWaiting(String reason) {
        waiting.keySet().forEach(rank -> refusals.accept(reason, rank));
        waiting.clear();
    }

    private static String leftEarly(int rank) {
        return "rank " + rank + " has left it with an error of its own";
    }
}
