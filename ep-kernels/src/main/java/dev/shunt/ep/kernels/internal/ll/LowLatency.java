package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.WindowTable;
import dev.shunt.comm.internal.far.Exchange;
import dev.shunt.comm.internal.far.Swap;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.Needs;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.Strategy;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Launches one handle's low-latency kernels. Its callers have validated everything; it allocates nothing. */
public final class LowLatency {
    private final Strategy strategy;
    private final WindowTable windows;
    private final @Nullable Exchange exchange;
    private final Swap mailboxes;
    private final long mailboxBytes;
    private final Kernel dispatch;
    private final Kernel combine;

    /** Loads the kernels, so it belongs inside a collective. */
    public LowLatency(Binding binding, int handle) {
        Team team = binding.team();
        strategy = Strategy.choose(binding.geometry(), team.topology(), team.device());
        windows = team.windows();
        exchange = binding.signals().exchange();
        mailboxBytes = StagingLayout.of(binding.geometry()).mailboxBytes();
        long toReceiveIn = binding.regionAddress();
        mailboxes = Swap.among(
                team.topology().farPeers(), toReceiveIn + team.size() * mailboxBytes, toReceiveIn, mailboxBytes);
        List<KernelSource> sources = sourcesOf(KernelShape.of(binding.geometry()));
        List<Kernel> kernels = team.device()
                .load(List.of(
                        KernelShape.specOf(sources.get(0), Arguments.STRUCT, () -> new HostDispatch(binding)),
                        KernelShape.specOf(sources.get(1), Arguments.STRUCT, () -> new HostCombine(binding))));
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), binding));
        dispatch = kernels.get(0);
        combine = kernels.get(1);
        dispatch.arguments().putInt(Frame.OPERATION, Operation.DISPATCH.onHandle(handle));
        combine.arguments().putInt(Frame.OPERATION, Operation.COMBINE.onHandle(handle));
    }

    public static List<KernelSource> sourcesOf(KernelShape shape) {
        return List.of("dispatch", "combine").stream()
                .map(name -> shape.sourceOf("ll", name, Arguments.STRUCT, Arguments.FACTS))
                .toList();
    }

    public static Needs needsOf(Geometry geometry) {
        StagingLayout staging = StagingLayout.of(geometry);
        return new Needs(
                staging.segmentBytes(),
                geometry.nodes() > 1 ? staging.regionBytes(geometry.ranks()) : 0,
                HandleLayout.of(geometry).bytes());
    }

    /** Of the last such call. */
    public RowPath pathOf(Operation operation) {
        return operation == Operation.DISPATCH
                ? RowPath.ofDispatch(dispatch.arguments().getLong(Frame.NOTE), WindowTable.NO_PLACE)
                : RowPath.ofCombine(combine.arguments().getLong(Frame.NOTE));
    }

    /** Gives the next dispatch new routing. Later ones use the copy that it keeps. */
    public void route(Tensor ids, Tensor weights) {
        Arguments.TOP_K.set(dispatch.arguments(), ids, weights);
    }

    /** Says where the next dispatch puts its counts and, in the rank-major layout, its ids and weights. */
    public void receiveInto(Tensor tokens, Tensor counts, @Nullable Tensor ids, @Nullable Tensor weights) {
        dispatch.arguments().putLong(Arguments.OUTPUT, tokens.address()).putLong(Arguments.COUNTS, counts.address());
        Arguments.LABELS.set(dispatch.arguments(), ids, weights);
    }

    public void dispatch(Tensor tokens, boolean split, Stream stream) {
        dispatch.arguments()
                .putLong(Arguments.INPUT, tokens.address())
                .putInt(Arguments.BATCH, (int) tokens.size(0))
                .putLong(Frame.NOTE, strategy.dispatchNote(windows.placeOf(tokens), split));
        send(dispatch, split, stream);
        Arguments.TOP_K.clear(dispatch.arguments());
    }

    public void combine(Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        combine.arguments()
                .putLong(Arguments.INPUT, expertOutput.address())
                .putLong(Arguments.OUTPUT, output.address())
                .putInt(Arguments.BATCH, (int) output.size(0))
                .putLong(Frame.NOTE, strategy.combineNote(windows.placeOf(expertOutput), split));
        send(combine, split, stream);
    }

    public void complete(Operation operation, Stream stream) {
        launch(operation == Operation.DISPATCH ? dispatch : combine, Frame.COMPLETE, stream);
    }

    private void send(Kernel kernel, boolean split, Stream stream) {
        if (exchange == null) {
            launch(kernel, split ? Frame.SEND : Frame.SEND | Frame.COMPLETE, stream);
            return;
        }
        launch(kernel, Frame.SEND, stream);
        exchange.enqueue(mailboxes, 0, mailboxBytes, stream); // whole, since a captured call fixes its sizes
        if (!split) {
            launch(kernel, Frame.COMPLETE, stream);
        }
    }

    private void launch(Kernel kernel, int phases, Stream stream) {
        kernel.arguments().putInt(Frame.PHASES, phases);
        kernel.launch(strategy.blocks(), stream);
    }
}
