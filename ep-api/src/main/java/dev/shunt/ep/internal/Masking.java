package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.kernels.internal.ll.RankMask;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** A masking group's dealings with its ranks: reading and setting which are active, and readmitting all. */
final class Masking {
    private final CommunicatorImpl comm;
    private final WaitGuard guard;
    private final RankMask mask;

    /** Part of a collective. */
    Masking(CommunicatorImpl comm, WaitGuard guard, String call, Cleanup owner) {
        this.comm = comm;
        this.guard = guard;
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
        // Nothing runs now, on any rank. What is still on its way lands before anything new from the same sender.
        long epoch = mask.beginGeneration();
        comm.revive(call, guard);
        comm.collectives().together(call, () -> {
            mask.signals().restartAt(epoch);
            lanes.forEach(lane -> lane.restartAt(epoch));
            return call;
        });
    }
}
