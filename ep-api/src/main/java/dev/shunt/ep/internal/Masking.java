package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.signal.OperationSkipping;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.internal.handle.GroupState;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** A masking group's dealings with its ranks: reading and setting which are active, and readmitting all. */
final class Masking {
    private final CommunicatorImpl comm;
    private final GroupState group;
    private final Algorithm algorithm;
    private final WaitGuard guard;
    private final RankMask mask;

    /** Part of a collective. */
    Masking(GroupState group, Algorithm algorithm, String call, Cleanup owner) {
        this.group = group;
        this.algorithm = algorithm;
        comm = group.comm();
        guard = group.guard();
        if (comm.topology().multiNode() && !comm.network(call).isOneSided()) {
            throw new IllegalArgumentException("rank " + comm.rank() + ": masking needs a one-sided transport, but"
                    + " internode peers are reached over NCCL, which cannot go on without a rank; set SHUNT_TRANSPORT"
                    + " to verbs or tcp");
        }
        comm.collectives().together(call, () -> checkTimeout(guard.timeout()));
        mask = new RankMask(comm, guard, call, owner);
    }

    private static Duration checkTimeout(Duration timeout) {
        if (timeout.compareTo(RankMask.LEAST_TIMEOUT) < 0) {
            throw new IllegalArgumentException("masking needs a timeout of at least "
                    + Deadline.describe(RankMask.LEAST_TIMEOUT) + ", but it is " + Deadline.describe(timeout));
        }
        return timeout;
    }

    RankMask rankMask() {
        return mask;
    }

    boolean isActive(int rank) {
        return mask.stateOf(rank) == RankMask.ACTIVE;
    }

    /** Whether it has failed, or has masked a rank that is not vacant. */
    boolean hasMasked() {
        return guard.failure() != null
                || !comm.topology().presentRanks().stream().allMatch(this::isActive);
    }

    void keepOnly(Set<Integer> ranks) {
        for (int rank : ranks) {
            if (rank < 0 || rank >= comm.size()) {
                throw new IllegalArgumentException("rank " + comm.rank() + ": setActiveRanks got " + rank
                        + ", but ranks are from 0 to " + (comm.size() - 1));
            }
        }
        IntStream.range(0, comm.size())
                .filter(rank -> !ranks.contains(rank) && isActive(rank))
                .forEach(rank -> mask.setState(rank, RankMask.LEFT_OUT));
    }

    /** Collective. */
    void readmit(List<Lane> lanes) {
        String call = "readmit";
        comm.beginCollective(call, Map.of());
        comm.collectives().together(call, () -> {
            comm.device().synchronize();
            return call;
        });
        restart(call, lanes);
    }

    /** Part of a collective, while nothing runs on any rank. */
    void restart(String call, List<Lane> lanes) {
        // What is still on its way lands before anything new from the same sender.
        long generation = comm.collectives().greatest(call, mask.generation()) + 1;
        long epoch = algorithm == Algorithm.LOW_LATENCY
                ? generation << SignalLayout.GENERATION_SHIFT
                : OperationSkipping.barrierAfter(comm.collectives()
                                .greatest(
                                        call,
                                        lanes.stream()
                                                .mapToLong(Lane::epoch)
                                                .max()
                                                .orElseThrow()))
                        + 2 * SignalLayout.EPOCHS_PER_BARRIER;
        mask.beginGeneration(generation, comm.topology());
        comm.revive(call, guard);
        comm.collectives().together(call, () -> {
            guard.suspendKernels(group.lifetime().isAsleep());
            mask.signals().restartAt(epoch, comm.topology());
            lanes.forEach(lane -> lane.restartAt(epoch));
            return call;
        });
        group.countReadmission();
    }
}
