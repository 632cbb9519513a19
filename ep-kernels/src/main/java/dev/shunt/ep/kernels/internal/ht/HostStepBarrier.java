package dev.shunt.ep.kernels.internal.ht;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.signal.HostSignals;
import dev.shunt.comm.internal.signal.OperationSkipping;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.mask.HostMaskBarrier;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** The host kernel of {@code ht/step_barrier.cuh}. */
final class HostStepBarrier implements Consumer<ByteBuffer> {
    private static final int ARRIVED = SignalLayout.DONE;
    private static final int VIEW = SignalLayout.ROWS;

    private final Binding binding;
    private final PlanLayout plan;
    private final RankMask mask;
    private final HostSignals lane;
    private final OperationSkipping skipping;
    private final HostMaskBarrier barrier;
    private final int rank;
    private final int ranks;
    private int operation;
    private long epoch;

    HostStepBarrier(Binding binding, HtLayout layout, RankMask mask) {
        this.binding = binding;
        this.mask = mask;
        plan = layout.plan();
        lane = new HostSignals(binding.signals(), true);
        skipping = requireNonNull(lane.skipping());
        rank = binding.comm().rank();
        ranks = binding.comm().size();
        barrier = new HostMaskBarrier(
                binding,
                mask,
                peer -> lane.peek(ARRIVED, peer) >= epoch,
                peer -> lane.raiseTo(ARRIVED, operation, peer, epoch + SignalLayout.EPOCHS_PER_BARRIER));
    }

    @Override
    public void accept(ByteBuffer arguments) {
        operation = arguments.getInt(CommonArguments.OPERATION);
        int place = arguments.getInt(StepBarrier.PLACE);
        if (binding.guard().hasFailed()) {
            return;
        }
        if (place == StepBarrier.BEFORE_ROUTE) {
            HostMemory.putLong(binding.kept() + PlanLayout.PLAN_VIEW, 0);
            skipping.setSkipping(!(pass(false) && pass(true) && isViewShared()));
            return;
        }
        if (skipping.isSkipping()) {
            voidOperation(arguments);
        } else if (place == StepBarrier.AFTER_ROUTE) {
            HostMemory.putLong(binding.kept() + PlanLayout.PLAN_VIEW, skipping.view());
        }
        skipping.setSkipping(false);
        pass(false);
    }

    /** False if this rank has failed, or has itself been masked; and if it tells its view, also if that changes. */
    private boolean pass(boolean tellsView) {
        long view = skipping.view();
        epoch = OperationSkipping.barrierAfter(lane.epoch());
        lane.advanceEpoch(epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank && !lane.isAbsent(peer)) {
                if (tellsView) {
                    lane.raiseTo(VIEW, operation, peer, view);
                }
                lane.raiseTo(ARRIVED, operation, peer, epoch);
            }
        }
        boolean sound = barrier.pass(operation);
        skipping.setView(digestOfAbsent());
        return sound && (!tellsView || skipping.view() == view);
    }

    private boolean isViewShared() {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank && !lane.isAbsent(peer) && lane.peek(VIEW, peer) != skipping.view()) {
                return false;
            }
        }
        return true;
    }

    private long digestOfAbsent() {
        long digest = 1;
        for (int peer = 0; peer < ranks; peer++) {
            digest += lane.isAbsent(peer) ? CommonArguments.mix(CommonArguments.mix(0, peer), peer) << 1 : 0;
        }
        return digest;
    }

    private void voidOperation(ByteBuffer arguments) {
        for (int index = 0; index < StepBarrier.MOST_FILLS; index++) {
            int at = StepBarrier.FILLS + index * StepBarrier.FILL.bytes();
            HostMemory.fill(
                    arguments.getLong(at + StepBarrier.FILL_ADDRESS),
                    arguments.getLong(at + StepBarrier.FILL_BYTES),
                    (byte) arguments.getInt(at + StepBarrier.FILL_VALUE));
        }
        HostMemory.putLong(binding.kept() + PlanLayout.PLAN_VIEW, 0);
        HostMemory.putInt(binding.kept() + PlanLayout.SUMMARY_TOTAL, 0);
        HostMemory.fill(binding.kept() + plan.counts(), plan.starts() - plan.counts(), (byte) 0);
        mask.countSkippedOperation();
    }
}
