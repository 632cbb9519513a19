package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.WindowTable;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSpec;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Launches one handle's low-latency kernels. Its callers have validated everything; it allocates nothing. */
public final class LowLatency {
    private final Strategy strategy;
    private final WindowTable windows;
    private final @Nullable MailboxExchange exchange;
    private final Kernel dispatch;
    private final Kernel combine;

    /** Loads the kernels, so it belongs inside a collective. */
    public LowLatency(Binding binding, int handle) {
        Team team = binding.team();
        strategy = Strategy.choose(binding.geometry(), team.topology(), team.device());
        windows = team.windows();
        exchange = MailboxExchange.ifNeeded(binding);
        KernelShape shape = KernelShape.of(binding.geometry(), team.topology().anyFar());
        List<Kernel> kernels = team.device()
                .load(List.of(
                        spec(shape, Operation.DISPATCH, () -> new HostDispatch(binding)),
                        spec(shape, Operation.COMBINE, () -> new HostCombine(binding))));
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), binding));
        dispatch = kernels.get(0);
        combine = kernels.get(1);
        dispatch.arguments().putInt(Arguments.OPERATION, Operation.DISPATCH.onHandle(handle));
        combine.arguments().putInt(Arguments.OPERATION, Operation.COMBINE.onHandle(handle));
    }

    private static KernelSpec spec(KernelShape shape, Operation operation, Supplier<Consumer<ByteBuffer>> hostTwin) {
        return new KernelSpec(shape.sourceOf(operation), KernelShape.THREADS, true, Arguments.STRUCT.bytes(), hostTwin);
    }

    public Strategy strategy() {
        return strategy;
    }

    /** Gives the next dispatch new routing. Later ones use the copy that it keeps. */
    public void route(Tensor ids, Tensor weights) {
        dispatch.arguments()
                .putLong(Arguments.IDS, ids.address())
                .putInt(Arguments.ID_BYTES, ids.dtype().bytes())
                .putLong(Arguments.WEIGHTS, weights.address());
    }

    /** Says where the next dispatch puts its counts and, in the rank-major layout, its ids and weights. */
    public void receiveInto(Tensor tokens, Tensor counts, @Nullable Tensor ids, @Nullable Tensor weights) {
        dispatch.arguments()
                .putLong(Arguments.OUTPUT, tokens.address())
                .putLong(Arguments.COUNTS, counts.address())
                .putLong(Arguments.RECEIVED_IDS, ids == null ? 0 : ids.address())
                .putInt(
                        Arguments.RECEIVED_ID_BYTES,
                        ids == null ? 0 : ids.dtype().bytes())
                .putLong(Arguments.RECEIVED_WEIGHTS, weights == null ? 0 : weights.address());
    }

    public void dispatch(Tensor tokens, boolean split, Stream stream) {
        boolean pushes = split ? strategy.pushesSplit() : strategy.pushesWhole();
        dispatch.arguments()
                .putLong(Arguments.INPUT, tokens.address())
                .putInt(Arguments.BATCH, (int) tokens.size(0))
                .putLong(Arguments.NOTE, pushes ? Arguments.PUSHED : Arguments.PULLED);
        send(dispatch, split, stream);
        dispatch.arguments().putLong(Arguments.IDS, 0);
    }

    /** A split combine is always staged, since its rows are to move before it completes. */
    public void combine(Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        combine.arguments()
                .putLong(Arguments.INPUT, expertOutput.address())
                .putLong(Arguments.OUTPUT, output.address())
                .putInt(Arguments.BATCH, (int) output.size(0))
                .putLong(
                        Arguments.NOTE,
                        strategy.lends() && !split ? windows.placeOf(expertOutput) : WindowTable.NO_PLACE);
        send(combine, split, stream);
    }

    public void complete(Operation operation, Stream stream) {
        launch(operation == Operation.DISPATCH ? dispatch : combine, Arguments.COMPLETE, stream);
    }

    private void send(Kernel kernel, boolean split, Stream stream) {
        if (exchange == null) {
            launch(kernel, split ? Arguments.SEND : Arguments.SEND | Arguments.COMPLETE, stream);
            return;
        }
        launch(kernel, Arguments.SEND, stream);
        exchange.enqueue(stream);
        if (!split) {
            launch(kernel, Arguments.COMPLETE, stream);
        }
    }

    private void launch(Kernel kernel, int phases, Stream stream) {
        kernel.arguments().putInt(Arguments.PHASES, phases);
        kernel.launch(strategy.blocks(), stream);
    }
}
