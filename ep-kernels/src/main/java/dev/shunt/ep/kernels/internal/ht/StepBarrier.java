package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Launches {@code ht/step_barrier.cuh} for one handle. */
public final class StepBarrier {
    static final int BEFORE_ROUTE = 0;
    static final int AFTER_ROUTE = 1;
    static final int AFTER_ROWS = 2;

    static final StructLayout FILL = new StructLayout("shunt::ht::Fill");
    static final int FILL_ADDRESS = FILL.int64("address");
    static final int FILL_BYTES = FILL.int64("bytes");
    static final int FILL_VALUE = FILL.int32("value");
    static final int MOST_FILLS = 2;

    private static final StructLayout STRUCT =
            new StructLayout("shunt::ht::BarrierArguments").pointsTo(RankMask.STRUCT);
    private static final int STEP = STRUCT.struct("step", Arguments.STRUCT);
    private static final int GROUP = STRUCT.struct("group", Signals.ARGUMENT);
    private static final int MASK = STRUCT.int64("mask");
    static final int FILLS = STRUCT.array("fills", FILL, MOST_FILLS);
    static final int PLACE = STRUCT.int32("place");

    private final Geometry geometry;
    private final Kernel kernel;

    /** Loads the kernel, so it belongs inside a collective. */
    StepBarrier(Binding binding, HtLayout layout, ByteBuffer forwarding, RankMask mask) {
        geometry = layout.geometry();
        KernelSpec spec = KernelShape.specOf(
                binding, sourceOf(layout.multiNode()), STRUCT, () -> new HostStepBarrier(binding, layout, mask));
        kernel = binding.comm().device().load(List.of(spec)).get(0);
        Arguments.bind(kernel.arguments(), binding, layout, forwarding);
        mask.signals().writeArgument(kernel.arguments(), GROUP);
        kernel.arguments()
                .putLong(MASK, mask.address())
                .putInt(STEP + CommonArguments.PHASES, CommonArguments.COMPLETE);
    }

    public static KernelSource sourceOf(boolean multiNode) {
        List<Fact> facts = new ArrayList<>(STRUCT.facts());
        List.of(RankMask.FACTS, SignalLayout.FACTS).forEach(facts::addAll);
        facts.add(new Fact("shunt::ht::kAfterRoute", AFTER_ROUTE));
        facts.add(new Fact("shunt::ht::kAfterRows", AFTER_ROWS));
        facts.add(new Fact("shunt::ht::kViewsOffset", PlanLayout.PLAN_VIEW));
        return new KernelSource("ht/step_barrier.cuh", "shunt::ht::stepBarrier<" + multiNode + ">", facts);
    }

    /** {@code place} is one of the first two. */
    void enqueueAround(Kernel route, int place, Stream stream) {
        fill(0, 0, 0, 0);
        fill(1, 0, 0, 0);
        launch(route, place, stream);
    }

    /** Follows the last launch of an operation. Each kernel's arguments are still those of its call. */
    void enqueueAfter(Operation operation, Kernel rows, Kernel gradients, Stream stream) {
        ByteBuffer call = rows.arguments();
        long output = Arguments.TENSORS.output(call);
        long batch = call.getInt(Arguments.BATCH);
        long received = call.getInt(Arguments.ROWS);
        if (operation == Operation.DISPATCH) {
            long entries = received * (geometry.isExpertMajor() ? 1 : geometry.topK());
            fill(0, Arguments.RECEIVED_TOP_K.ids(call), entries * Arguments.RECEIVED_TOP_K.idBytes(call), -1);
        } else if (operation.dispatches()) {
            fill(0, output, received * geometry.rowsOf(operation).outputBytes(), 0);
        } else {
            fill(
                    0,
                    output,
                    batch
                            * geometry.hidden()
                            * Arguments.TENSORS
                                    .outputType(call, geometry.dtype())
                                    .bytes(),
                    0);
        }
        long weightBytes = operation == Operation.COMBINE_BACKWARD ? batch * geometry.topK() * Float.BYTES : 0;
        fill(1, Arguments.TENSORS.output(gradients.arguments()), weightBytes, 0);
        launch(rows, AFTER_ROWS, stream);
    }

    private void fill(int index, long address, long bytes, int value) {
        int at = FILLS + index * FILL.bytes();
        kernel.arguments()
                .putLong(at + FILL_ADDRESS, address)
                .putLong(at + FILL_BYTES, bytes)
                .putInt(at + FILL_VALUE, value);
    }

    private void launch(Kernel beside, int place, Stream stream) {
        kernel.arguments()
                .putInt(STEP + CommonArguments.OPERATION, beside.arguments().getInt(CommonArguments.OPERATION))
                .putInt(PLACE, place);
        kernel.launch(1, stream);
    }
}
