package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Fault;
import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Watch;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.Membership;
import java.nio.ByteBuffer;
import java.util.BitSet;
import java.util.function.Consumer;

/** The host's twin of {@code ll/roll_call.cuh}. */
final class HostRollCall implements Consumer<ByteBuffer> {
    private static final int EVICTS = Signals.DONE;
    private static final int EXCUSED = Signals.READY;

    private final Membership membership;
    private final Watch watch;
    private final Signals lane;
    private final Signals group;
    private final int rank;
    private final BitSet open;
    private final long[] verdicts;
    private final long[] firstExcuses;

    // Of the operation in progress.
    private int operation;
    private boolean awaitsRows;
    private long startNs;

    HostRollCall(Binding binding, Membership membership) {
        this.membership = membership;
        watch = binding.watch();
        lane = binding.signals();
        group = membership.signals();
        rank = binding.team().rank();
        open = new BitSet(binding.team().size());
        verdicts = new long[binding.team().size()];
        firstExcuses = new long[verdicts.length];
    }

    @Override
    public void accept(ByteBuffer arguments) {
        operation = arguments.getInt(Frame.OPERATION);
        awaitsRows = arguments.getInt(RollCall.AWAITS_ROWS) != 0;
        open.clear();
        if (!watch.hasFailed() && membership.standingOf(rank) != Membership.ACTIVE) {
            retire(Fault.Kind.EVICTED, rank);
        }
        for (int peer = 0; peer < verdicts.length && !watch.hasFailed(); peer++) {
            meet(peer);
        }
        long timeoutNs = watch.timeout().toNanos();
        startNs = System.nanoTime();
        long startAwakeNs = watch.awakeNs();
        boolean excused = false;
        while (!settleAll() && mayGoOn(timeoutNs)) {
            long waitedNs = watch.awakeNs() - startAwakeNs;
            if (waitedNs > timeoutNs / 2 && !excused) {
                excused = true;
                sendExcuses();
            }
            for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
                verdicts[peer] = judge(peer, waitedNs, timeoutNs);
            }
            watch.probe().idling();
        }
    }

    private void meet(int peer) {
        if (peer == rank || lane.isAbsent(peer)) {
            return;
        }
        if (membership.standingOf(peer) != Membership.ACTIVE) {
            mask(peer, membership.standingOf(peer));
            return;
        }
        open.set(peer);
        verdicts[peer] = Membership.ACTIVE;
        firstExcuses[peer] = group.peek(EXCUSED, peer);
    }

    private boolean settleAll() {

        for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
            if (group.peek(EVICTS, peer) >= membership.era()) {
                retire(Fault.Kind.EVICTED, peer);
                return true;
            }
        }
        for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
            if (hasAnswered(peer)) {
                open.clear(peer);
                watch.waits().add(peer, startNs);
            } else if (verdicts[peer] != Membership.ACTIVE) {
                mask(peer, verdicts[peer]);
                open.clear(peer);
            }
        }
        return open.isEmpty();
    }

    private boolean hasAnswered(int peer) {
        long epoch = lane.epoch();
        return lane.peek(Signals.READY, peer) >= epoch
                && (!lane.checkInStep(epoch, operation, peer) || !awaitsRows || lane.peek(Signals.ROWS, peer) >= epoch);
    }

    private boolean mayGoOn(long timeoutNs) {
        if (watch.isAbortedOrInterrupted()) {
            watch.fail(new Fault(Fault.Kind.ABORTED, operation, rank, 0, 0));
        } else if (!Deadline.pause(startNs, RollCall.STALL_DEADLINES * timeoutNs)) {
            retire(Fault.Kind.STALLED, rank);
        }
        return !watch.hasFailed();
    }

    private long judge(int peer, long waitedNs, long timeoutNs) {
        if (watch.isGone(peer)) {
            return Membership.LOST;
        }
        int deadlines = group.peek(EXCUSED, peer) == firstExcuses[peer] ? 1 : 2;
        return waitedNs > deadlines * timeoutNs ? Membership.LATE : membership.standingOf(peer);
    }

    private void sendExcuses() {
        for (int peer = 0; peer < verdicts.length; peer++) {
            if (peer != rank && !lane.isAbsent(peer)) {
                group.raiseTo(EXCUSED, operation, peer, System.nanoTime());
            }
        }
    }

    private void mask(int peer, long standing) {
        lane.markAbsent(peer);
        membership.setStanding(peer, standing);
        group.raiseTo(EVICTS, operation, peer, membership.era());
    }

    private void retire(Fault.Kind kind, int by) {
        membership.setStanding(rank, Membership.LEFT_OUT);
        watch.fail(new Fault(kind, operation, by, 0, 0));
    }
}
