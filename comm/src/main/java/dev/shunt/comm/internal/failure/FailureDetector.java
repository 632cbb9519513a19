package dev.shunt.comm.internal.failure;

import dev.shunt.comm.internal.bootstrap.Bootstrap;
import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Carries news of failure between one rank's guards and the other ranks, in the background, so that no kernel waits
 * out its deadline for a peer that is known to be lost. Any thread may call it.
 */
public final class FailureDetector {
    // What a rank sent before it departed may still be on its way, by another path than the news.
    private static final long GRACE_NS = 250_000_000;

    private final Bootstrap bootstrap;
    private final boolean workOutlivesClose;
    private final Map<Integer, WaitGuard> guards = new HashMap<>();
    private final Set<Integer> announced = new HashSet<>();
    private final List<Departure> coming = new ArrayList<>();
    private final List<FailureNotice> departed = new ArrayList<>();
    private final Future<?> ticking;
    private long lastTickNs = System.nanoTime();
    private @Nullable String abortReason;
    private @Nullable String ownFailure;
    private final Map<Integer, String> deaths = new LinkedHashMap<>();
    private boolean troubled;
    private boolean saidGoodbye;

    private record Departure(FailureNotice notice, long dueNs) {}

    /** @param workOutlivesClose whether a peer's kernels may go on for any time after it has closed */
    public FailureDetector(Bootstrap bootstrap, boolean workOutlivesClose) {
        this.bootstrap = bootstrap;
        this.workOutlivesClose = workOutlivesClose;
        ticking = Ticker.repeat(this::tick);
    }

    /** {@code id} is the same on every rank. */
    public synchronized void guard(int id, WaitGuard guard, Cleanup owner) {
        guards.put(id, guard);
        departed.forEach(notice -> tell(guard, notice));
        if (abortReason != null) {
            guard.abort(abortReason);
        }
        owner.add(() -> release(id));
    }

    private synchronized void release(int id) {
        tick();
        guards.remove(id);
        announced.remove(id);
    }

    public synchronized List<WaitGuard> guards() {
        return List.copyOf(guards.values());
    }

    /** A transport has lost a peer. That counts unless better news of the peer comes first. */
    public synchronized void suspect(int peer, String cause) {
        coming.add(new Departure(
                FailureNotice.of(FailureNotice.Kind.QUIT, peer, cause), System.nanoTime() + 2 * GRACE_NS));
    }

    /** Ends all of this rank's waits on the device, now and later. */
    public synchronized void failWaits(String reason) {
        abortReason = reason;
        guards.values().forEach(guard -> guard.abort(reason));
    }

    /** For waits of set-up that are outside the bootstrap. */
    public synchronized void checkNoneDied() {
        if (abortReason != null || !deaths.isEmpty()) {
            throw new ShuntException(
                    abortReason != null
                            ? abortReason
                            : "connect cannot finish, because "
                                    + deaths.values().iterator().next());
        }
    }

    /** Whether some peer may never take what is sent to it. */
    public synchronized boolean isTroubled() {
        tick();
        return troubled;
    }

    /** Every rank has just been heard from. */
    public synchronized void allAnswered() {
        troubled = false;
        ownFailure = null;
    }

    /** Lets a guard's kernels run again. Nothing more is announced of its last failure. */
    public synchronized void revive(WaitGuard guard) {
        guard.forgetOwnFailure();
        announced.removeIf(id -> guards.get(id) == guard);
    }

    /** Follows an exchange after every rank's {@link #revive}, by which all their notices have come. */
    public synchronized void forgive(WaitGuard guard) {
        tick();
        IntStream.range(0, bootstrap.size()).forEach(guard::forgetFailureOf);
        allAnswered();
    }

    /** In an elastic job: forgets all that has been heard against these ranks. */
    public synchronized void forget(IntPredicate ranks) {
        tick();
        for (int peer = 0; peer < bootstrap.size(); peer++) {
            int cleared = peer;
            if (ranks.test(cleared)) {
                coming.removeIf(departure -> departure.notice.rank() == cleared);
                departed.removeIf(notice -> notice.rank() == cleared);
                deaths.remove(cleared);
                guards.values().forEach(guard -> guard.forget(cleared));
            }
        }
    }

    public synchronized void quit(String cause) {
        tick();
        sayGoodbye(FailureNotice.Kind.QUIT, cause);
    }

    public synchronized void close() {
        tick();
        ticking.cancel(false);
        if (ownFailure != null) {
            sayGoodbye(FailureNotice.Kind.QUIT, ownFailure);
        }
        sayGoodbye(FailureNotice.Kind.LEFT, "rank " + bootstrap.rank() + " has closed its communicator");
    }

    private void sayGoodbye(FailureNotice.Kind kind, String cause) {
        if (!saidGoodbye) {
            saidGoodbye = true;
            bootstrap.announce(FailureNotice.of(kind, bootstrap.rank(), cause));
        }
    }

    private synchronized void tick() {
        long nowNs = System.nanoTime();
        for (FailureNotice notice = bootstrap.nextNotice(); notice != null; notice = bootstrap.nextNotice()) {
            hear(notice, nowNs);
        }
        coming.removeIf(departure -> settle(departure, nowNs));
        long elapsedNs = nowNs - lastTickNs;
        lastTickNs = nowNs;
        guards.forEach((id, guard) -> look(id, guard, elapsedNs));
    }

    private void hear(FailureNotice notice, long nowNs) {
        if (notice.kind() == FailureNotice.Kind.FAILED) {
            WaitGuard guard = guards.get(notice.guard());
            if (guard != null) {
                guard.lose(notice.rank(), notice);
            }
        } else if (notice.kind() != FailureNotice.Kind.LEFT || !workOutlivesClose) {
            coming.add(new Departure(notice, nowNs + GRACE_NS));
        }
        if (notice.kind() == FailureNotice.Kind.DIED) {
            deaths.putIfAbsent(notice.rank(), notice.cause());
        }
    }

    private boolean settle(Departure departure, long nowNs) {
        if (nowNs - departure.dueNs < 0) {
            return false;
        }
        departed.add(departure.notice);
        troubled |= departure.notice.kind() == FailureNotice.Kind.DIED;
        guards.values().forEach(guard -> tell(guard, departure.notice));
        return true;
    }

    // A death ends all waits, since the rank that died may be the one that would pass on news of the others.
    private void tell(WaitGuard guard, FailureNotice notice) {
        for (int peer = 0; peer < bootstrap.size(); peer++) {
            if (peer == notice.rank() || (notice.kind() == FailureNotice.Kind.DIED && !guard.masks())) {
                guard.lose(peer, notice);
            }
        }
    }

    private void look(int id, WaitGuard guard, long elapsedNs) {
        Fault fault = guard.fatalFault();
        troubled |= guard.tick(elapsedNs) || fault != null || guard.isAborted();
        if (fault != null && announced.add(id)) {
            FailureNotice notice = guard.rootCause().noticeOf(fault, guard.timeout(), id);
            ownFailure = notice.cause();
            bootstrap.announce(notice);
        }
    }
}
