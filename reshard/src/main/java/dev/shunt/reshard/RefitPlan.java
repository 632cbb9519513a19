package dev.shunt.reshard;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.reshard.internal.refit.Baseline;
import dev.shunt.reshard.internal.refit.PassReader;
import dev.shunt.reshard.internal.refit.RankState;
import dev.shunt.reshard.internal.refit.Turn;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** A refitter's plan, which is made again whenever ranks come or go, or a pass fails. */
final class RefitPlan implements AutoCloseable {
    private static final String CALL = "planning a refit";

    private final CommunicatorImpl comm;
    private final ReshardConfig config;
    private final Request request;
    private final @Nullable Baseline baseline;
    private final boolean releasesStaging;
    private final boolean offers;
    private final boolean wants;
    private final Cleanup connection = new Cleanup();
    private @Nullable Made made;
    private boolean sound;

    private record Made(Topology topology, Resharder resharder, ReshardPlan plan) {}

    RefitPlan(CommunicatorImpl comm, ReshardConfig config, Request request, boolean releasesStaging) {
        this.comm = comm;
        this.config = config;
        this.request = request;
        this.releasesStaging = releasesStaging;
        baseline = request.changes() == null ? null : request.changes().baseline();
        offers = request.entries().stream()
                .anyMatch(entry -> entry.source().tensor.bytes() > 0);
        wants = request.entries().stream()
                .anyMatch(entry -> entry.target().tensor.bytes() > 0);
    }

    boolean offers() {
        return offers;
    }

    boolean wants() {
        return wants;
    }

    boolean checksums() {
        return request.changes() != null && request.changes().checksums();
    }

    ReshardConfig config() {
        return config;
    }

    Request requestTo(Request.Role role) {
        return new Request(request.entries(), List.of(), request.place(), role, null);
    }

    @SuppressWarnings("ReferenceEquality") // each admission makes a new one
    boolean isCurrent() {
        return sound && made != null && made.topology == comm.topology();
    }

    long baselineStamp() {
        return baseline == null ? RankState.NO_STAMP : baseline.stamp();
    }

    long baselineBytes() {
        return baseline == null ? 0 : baseline.bytes();
    }

    long stagingBytes() {
        return made == null ? 0 : made.resharder.stagingBytes();
    }

    /** Collective. A resharder needs all of its ranks, so in an elastic job it has a communicator of its own. */
    void make() {
        disconnect();
        comm.beginCollective(
                CALL,
                new TreeMap<>(Map.of(
                        "changesOnly", baseline != null, "checksum", checksums(), "releaseStaging", releasesStaging)));
        Communicator present = comm.isElastic() ? connection.add(comm.split(0, 0), Communicator::close) : comm;
        Resharder resharder = connection.add(Resharder.create(present, config), Resharder::close);
        try {
            made = new Made(comm.topology(), resharder, resharder.build(request));
        } catch (IllegalArgumentException e) {
            throw present.size() == comm.size()
                    ? e
                    : new IllegalArgumentException(
                            e.getMessage() + "\nThose ranks are counted among "
                                    + comm.topology().presentRanks(),
                            e);
        }
        sound = true;
    }

    /** Collective: brings the targets to a turn's version, and tells {@code state} what that took. */
    void pass(Turn turn, RankState state, Stream stream) {
        Made now = requireNonNull(made);
        List<Integer> ranks = now.topology.presentRanks();
        sound = false;
        if (now.resharder.isAsleep()) {
            now.resharder.wake();
        }
        if (baseline != null) {
            baseline.holds(RankState.NO_STAMP);
        }
        PassReader passes = now.plan.made().passes();
        passes.begin(peer -> turn.needsAll(ranks.get(peer)), stream);
        now.plan.run(stream);
        stream.synchronize();
        String failure = now.resharder.failure();
        if (failure != null) {
            throw new ShuntException("rank " + comm.rank() + ": " + failure
                    + (ranks.size() == comm.size() ? "" : " (counted among ranks " + ranks + ")"));
        }
        passes.read(state, ranks, stream);
        if (baseline != null) {
            baseline.holds(turn.stamp());
        }
        sound = true;
    }

    /** Collective, if {@code allCurrent}: ends a run. */
    void rest(boolean allCurrent) {
        if (!allCurrent) {
            disconnect();
        } else if (releasesStaging) {
            try {
                requireNonNull(made).resharder.sleep();
            } catch (ShuntException lostRank) {
                disconnect(); // which frees the same memory; the next run finds who is lost
            }
        }
    }

    @Override
    public void close() {
        disconnect();
        if (baseline != null) {
            baseline.close();
        }
    }

    private void disconnect() {
        made = null;
        connection.close();
    }
}
