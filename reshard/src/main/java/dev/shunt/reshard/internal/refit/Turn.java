package dev.shunt.reshard.internal.refit;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Trace;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * What every rank concludes from all ranks' states. It is pure, and needs no earlier turn, so a rank may join at any.
 *
 * <p>A run is a loop of turns. Each waits for a rank, makes a plan, makes a <em>pass</em> over the weights, or ends the
 * run.
 */
public final class Turn {
    /** Among the same ranks: one of changes, and one that sends everything to those whom that left wrong. */
    public static final int MOST_PASSES = 2;

    private final SortedMap<Integer, RankState> states;
    private final RankState firstSource;
    private final Set<Integer> updated = new TreeSet<>();

    /** What the ranks do next. */
    public enum Action {
        WAIT,
        PLAN,
        PASS,
        END
    }

    /** Throws if the sources are missing, or disagree. */
    public Turn(SortedMap<Integer, RankState> states, boolean checksums, int rank) {
        this.states = states;
        firstSource = sources()
                .findFirst()
                .orElseThrow(() -> new ShuntException(
                        "rank " + rank + ": a refit needs a rank that gives its version, but there is none among ranks "
                                + states.keySet()
                                + "; check that the trainer is running, and calls run at about the same time"));
        List<Long> versions = sources().map(source -> source.version).distinct().toList();
        if (versions.size() > 1) {
            throw Trace.error(new IllegalArgumentException(
                    "rank " + rank + ": the sources of a refit must give one version, but gave " + versions));
        }
        updated.addAll(ranksThat(state -> state.wants && state.held == stamp()));
        // A rank may have forwarded what was wrong on it.
        for (boolean removed = checksums; removed; ) {
            removed = updated.removeAll(
                    updated.stream().filter(this::isUnconfirmed).toList());
        }
    }

    public Action action() {
        if (sources().anyMatch(source -> source.awaitsRanks)) {
            return Action.WAIT;
        }
        if (updated.equals(ranksThat(state -> state.wants))
                || states.values().stream().anyMatch(state -> state.passes >= MOST_PASSES)) {
            return Action.END;
        }
        return states.values().stream().allMatch(state -> state.planned) ? Action.PASS : Action.PLAN;
    }

    public long version() {
        return firstSource.version;
    }

    public long stamp() {
        return firstSource.proposed;
    }

    /** The ranks whose targets hold the version whole. */
    public Set<Integer> updated() {
        return updated;
    }

    /** Whether a pass must send a rank every element, since the sources' changes are not from what it holds. */
    public boolean needsAll(int rank) {
        RankState state = requireNonNull(states.get(rank));
        return state.wants
                && !updated.contains(rank)
                && (state.held == RankState.NO_STAMP
                        || state.held == stamp()
                        || sources().anyMatch(source -> source.baseline != state.held));
    }

    /** Why the last pass failed, if it did and has left some rank behind. */
    public Optional<String> failure() {
        return updated.equals(ranksThat(state -> state.wants))
                ? Optional.empty()
                : states.values().stream()
                        .map(state -> state.failure)
                        .filter(text -> !text.isEmpty())
                        .findFirst();
    }

    public Set<Integer> ranksThat(Predicate<RankState> test) {
        return states.keySet().stream()
                .filter(rank -> test.test(states.get(rank)))
                .collect(Collectors.toCollection(TreeSet::new));
    }

    public long sum(ToLongFunction<RankState> value) {
        return states.values().stream().mapToLong(value).sum();
    }

    private Stream<RankState> sources() {
        return states.values().stream().filter(RankState::isSource);
    }

    private boolean isUnconfirmed(int rank) {
        RankState own = requireNonNull(states.get(rank));
        return !own.failure.isEmpty()
                || own.received.entrySet().stream().anyMatch(sum -> {
                    RankState sender = states.get(sum.getKey());
                    return sender == null
                            || !sum.getValue().equals(sender.sent.get(rank))
                            || (sender.wants && !updated.contains(sum.getKey()));
                });
    }
}
