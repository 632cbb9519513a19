package dev.shunt.reshard;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.reshard.internal.refit.RankState;
import dev.shunt.reshard.internal.refit.Turn;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;

/**
 * One rank's way through one run: it meets the ranks that are alive, does what their {@link Turn} says, and repeats.
 */
final class RefitRun {
    private static final String CALL = "a refit";
    private static final long RETRY_NS = 20_000_000;
    // So that ranks which keep coming and going cannot keep a run from ending.
    private static final int MOST_ATTEMPTS = 32;
    // After a failure the sound ranks arrive together, and have waited a deadline already.
    private static final int GRACES_IN_A_DEADLINE = 4;

    private final CommunicatorImpl comm;
    private final RefitPlan plan;
    private final RankState state;
    private final Runnable beforeWriting;
    private final Stream stream;
    private final long startNs = System.nanoTime();
    private Optional<Duration> patience;
    private int attempts;

    RefitRun(CommunicatorImpl comm, RefitPlan plan, RankState state, Runnable beforeWriting, Stream stream) {
        this.comm = comm;
        this.plan = plan;
        this.state = state;
        this.beforeWriting = beforeWriting;
        this.stream = stream;
        patience = asSource(comm.timeout());
    }

    /** Returns the last turn. */
    Turn finish(Set<Integer> expected) {
        if (!comm.isElastic()) {
            comm.collectives().open(CALL, Map.of(), comm.timeout());
        }
        while (true) {
            if (comm.isElastic() && comm.admit(patience) && attempts < MOST_ATTEMPTS) {
                state.passes = 0;
            }
            // A rank that has its own data waits for those that may spend a deadline on a third.
            patience = asSource(comm.timeout().multipliedBy(2));
            Optional<Turn> turn = meet(expected);
            if (turn.isPresent() && turn.get().action() == Turn.Action.END) {
                plan.rest(turn.get().ranksThat(each -> !each.planned).isEmpty());
                return turn.get();
            }
            turn.ifPresent(this::act);
        }
    }

    /** Empty if a rank has been lost. */
    private Optional<Turn> meet(Set<Integer> expected) {
        List<Integer> present = comm.topology().presentRanks();
        state.awaitsRanks = !present.containsAll(expected)
                && System.nanoTime() - startNs < comm.timeout().toNanos();
        state.planned = plan.isCurrent();
        state.baseline = plan.baselineStamp();
        List<byte[]> all;
        try {
            all = comm.collectives().allGather(CALL, state.toBytes());
        } catch (ShuntException e) {
            if (!comm.isElastic() || ++attempts > 2 * MOST_ATTEMPTS) {
                throw e;
            }
            return Optional.empty();
        }
        SortedMap<Integer, RankState> states = new TreeMap<>();
        present.forEach(rank -> states.put(rank, RankState.of(all.get(rank))));
        return Optional.of(new Turn(states, plan.checksums(), comm.rank()));
    }

    private void act(Turn turn) {
        try {
            switch (turn.action()) {
                case PLAN -> {
                    attempts++;
                    plan.make();
                }
                case PASS -> pass(turn);
                default -> LockSupport.parkNanos(RETRY_NS);
            }
        } catch (ShuntException e) {
            if (!comm.isElastic()) {
                throw e;
            }
            state.failure = String.valueOf(e.getMessage());
            state.passes += turn.action() == Turn.Action.PLAN ? 1 : 0;
            patience = Optional.of(comm.timeout().dividedBy(GRACES_IN_A_DEADLINE));
        }
    }

    private void pass(Turn turn) {
        attempts++;
        state.passes++;
        state.failure = "";
        state.sent.clear();
        state.received.clear();
        state.gotAll |= turn.needsAll(comm.rank());
        // A target that has the version already can only be sent the same values again.
        state.held = turn.updated().contains(comm.rank()) ? state.held : RankState.NO_STAMP;
        beforeWriting.run();
        plan.pass(turn, state, stream);
        state.held = turn.stamp();
    }

    /** Servers may be early, so only a source's wait expels the others. */
    private Optional<Duration> asSource(Duration wait) {
        return state.isSource() ? Optional.of(wait) : Optional.empty();
    }
}
