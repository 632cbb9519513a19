package dev.shunt.ep.kernels.internal.mask;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.ep.kernels.internal.args.Binding;
import java.util.BitSet;
import java.util.function.IntConsumer;
import java.util.function.IntPredicate;

/** The host half of {@code ep/mask_barrier.cuh}. */
public final class HostMaskBarrier {
    static final int STALL_DEADLINES = 4;
    private static final int EVICTS = SignalLayout.DONE;
    private static final int EXTENSION = SignalLayout.READY;

    private final IntPredicate hasAnswered;
    private final IntConsumer onMasked;
    private final RankMask mask;
    private final WaitGuard guard;
    private final HostSignals lane;
    private final HostSignals group;
    private final int rank;
    private final BitSet open;
    private final long[] verdicts;
    private final long[] firstExtensions;

    // Of the operation in progress.
    private int operation;
    private long startNs;

    public HostMaskBarrier(Binding binding, RankMask mask, IntPredicate hasAnswered, IntConsumer onMasked) {
        this.hasAnswered = hasAnswered;
        this.onMasked = onMasked;
        this.mask = mask;
        guard = binding.guard();
        lane = new HostSignals(binding.signals());
        group = new HostSignals(mask.signals());
        rank = binding.comm().rank();
        open = new BitSet(binding.comm().size());
        verdicts = new long[binding.comm().size()];
        firstExtensions = new long[verdicts.length];
    }

    /** False if this rank has failed, or has itself been masked. */
    public boolean pass(int ofOperation) {
        operation = ofOperation;
        open.clear();
        if (!guard.hasFailed() && mask.stateOf(rank) != RankMask.ACTIVE) {
            retire(Fault.Kind.EVICTED, rank);
        }
        for (int peer = 0; peer < verdicts.length && !guard.hasFailed(); peer++) {
            meet(peer);
        }
        long timeoutNs = guard.timeout().toNanos();
        startNs = System.nanoTime();
        long startAwakeNs = guard.awakeNs();
        boolean extended = false;
        while (!settleAll() && mayGoOn(timeoutNs)) {
            long waitedNs = guard.awakeNs() - startAwakeNs;
            if (waitedNs > timeoutNs / 2 && !extended) {
                extended = true;
                askForExtension();
            }
            for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
                verdicts[peer] = judge(peer, waitedNs, timeoutNs);
            }
            guard.hook().idling();
        }
        return !guard.hasFailed();
    }

    private void meet(int peer) {
        if (peer == rank || lane.isAbsent(peer)) {
            return;
        }
        if (mask.stateOf(peer) != RankMask.ACTIVE) {
            mask(peer, mask.stateOf(peer));
            return;
        }
        open.set(peer);
        verdicts[peer] = RankMask.ACTIVE;
        firstExtensions[peer] = group.peek(EXTENSION, peer);
    }

    private boolean settleAll() {

        for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
            if (group.peek(EVICTS, peer) >= mask.generation()) {
                retire(Fault.Kind.EVICTED, peer);
                return true;
            }
        }
        for (int peer = open.nextSetBit(0); peer >= 0; peer = open.nextSetBit(peer + 1)) {
            if (hasAnswered.test(peer)) {
                open.clear(peer);
                guard.waits().add(peer, startNs);
            } else if (verdicts[peer] != RankMask.ACTIVE) {
                mask(peer, verdicts[peer]);
                open.clear(peer);
            }
        }
        return open.isEmpty();
    }

    private boolean mayGoOn(long timeoutNs) {
        if (guard.isAbortedOrInterrupted()) {
            guard.fail(new Fault(Fault.Kind.ABORTED, operation, rank, 0, 0));
        } else if (!Deadline.pause(startNs, STALL_DEADLINES * timeoutNs)) {
            retire(Fault.Kind.STALLED, rank);
        }
        return !guard.hasFailed();
    }

    private long judge(int peer, long waitedNs, long timeoutNs) {
        if (guard.isGone(peer)) {
            return RankMask.LOST;
        }
        int deadlines = group.peek(EXTENSION, peer) == firstExtensions[peer] ? 1 : 2;
        return waitedNs > deadlines * timeoutNs ? RankMask.LATE : mask.stateOf(peer);
    }

    private void askForExtension() {
        for (int peer = 0; peer < verdicts.length; peer++) {
            if (peer != rank && !lane.isAbsent(peer)) {
                group.raiseTo(EXTENSION, operation, peer, System.nanoTime());
            }
        }
    }

    private void mask(int peer, long state) {
        lane.markAbsent(peer);
        mask.setState(peer, state);
        group.raiseTo(EVICTS, operation, peer, mask.generation());
        onMasked.accept(peer);
    }

    private void retire(Fault.Kind kind, int by) {
        mask.setState(rank, RankMask.LEFT_OUT);
        guard.fail(new Fault(kind, operation, by, 0, 0));
    }
}
