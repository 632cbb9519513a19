package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.Signals;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.Membership;
import dev.shunt.ep.kernels.internal.Operation;
import java.util.ArrayList;
import java.util.List;

/** Launches {@code ll/roll_call.cuh} for one handle. */
public final class RollCall {
    private static final StructLayout STRUCT =
            Frame.startOf("shunt::ll::RollCallArguments").pointsTo(Membership.STRUCT);
    private static final int GROUP = STRUCT.struct("group", Signals.ARGUMENT);
    private static final int MEMBERSHIP = STRUCT.int64("membership");
    static final int AWAITS_ROWS = STRUCT.int32("awaitsRows");

    static final int STALL_DEADLINES = 4;

    private final Kernel kernel;
    private final int handle;

    /** Loads the kernel, so it belongs inside a collective. */
    RollCall(Binding binding, Membership membership, int handle) {
        this.handle = handle;
        KernelSource source = sourceOf(binding.geometry().nodes() > 1);
        kernel = binding.team()
                .device()
                .load(List.of(KernelShape.specOf(binding, source, STRUCT, () -> new HostRollCall(binding, membership))))
                .get(0);
        Frame.bind(kernel.arguments(), binding);
        membership.signals().writeArgument(kernel.arguments(), GROUP);
        kernel.arguments().putLong(MEMBERSHIP, membership.address());
    }

    public static KernelSource sourceOf(boolean anyFar) {
        List<Fact> facts = new ArrayList<>(STRUCT.facts());
        facts.addAll(Membership.FACTS);
        facts.add(new Fact("shunt::ll::kStallDeadlines", STALL_DEADLINES));
        return new KernelSource("ll/roll_call.cuh", "shunt::ll::rollCall<" + anyFar + ">", facts);
    }

    void enqueue(Operation operation, Stream stream) {
        kernel.arguments()
                .putInt(Frame.OPERATION, operation.onHandle(handle))
                .putInt(AWAITS_ROWS, operation == Operation.DISPATCH ? 1 : 0);
        kernel.launch(1, stream);
    }
}
