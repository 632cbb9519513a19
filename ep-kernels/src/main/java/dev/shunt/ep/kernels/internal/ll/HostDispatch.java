package dev.shunt.ep.kernels.internal.ll;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** The host half of {@code ll/dispatch.cuh}. */
final class HostDispatch implements Consumer<ByteBuffer> {
    private final HostLaneStep step;
    private final HostSender sender;
    private final HostReceiver receiver;

    HostDispatch(LaneBinding lane) {
        step = new HostLaneStep(lane, lane.base().geometry().dispatchRows());
        sender = new HostSender(step);
        receiver = new HostReceiver(step);
    }

    @Override
    public void accept(ByteBuffer arguments) {
        boolean sound = step.open(arguments, true) && (!step.sends || sender.run(arguments));
        if (step.completes && !(sound && step.passMaskBarrier() && receiver.run(arguments))) {
            receiver.countNothing(arguments);
        }
    }
}
