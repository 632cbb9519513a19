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
import dev.shunt.ep.kernels.internal.Consignment;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.KeptRoutes;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.Membership;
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
    private final long dispatchedBytes;
    private final long combinedBytes;
    private final Kernel dispatch;
    private final Kernel combine;
    private final @Nullable RollCall rollCall;
    private final KeptRoutes keptRoutes;

    /** Loads the kernels, so it belongs inside a collective. */
    public LowLatency(Binding binding, @Nullable Membership membership, int handle) {
        Team team = binding.team();
        strategy = Strategy.choose(binding.geometry(), team.topology(), team.device());
        windows = team.windows();
        exchange = binding.signals().exchange();
        Geometry geometry = binding.geometry();
        StagingLayout staging = StagingLayout.of(geometry);
        long mailboxBytes = staging.mailboxBytes();
        dispatchedBytes = staging.usedMailboxBytes(geometry, geometry.dispatchRows());
        combinedBytes = staging.usedMailboxBytes(geometry, geometry.combineRows());
        long toReceiveIn = binding.regionAddress();
        mailboxes = Swap.among(
                team.topology().farPeers(), toReceiveIn + team.size() * mailboxBytes, toReceiveIn, mailboxBytes);
        KernelSource dispatching = dispatchSource(KernelShape.of(geometry, geometry.dispatchRows()));
        KernelSource combining = combineSource(KernelShape.of(geometry, geometry.combineRows()));
        List<Kernel> kernels = team.device()
                .load(List.of(
                        KernelShape.specOf(binding, dispatching, Arguments.STRUCT, () -> new HostDispatch(binding)),
                        KernelShape.specOf(binding, combining, Arguments.STRUCT, () -> new HostCombine(binding))));
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), binding));
        dispatch = kernels.get(0);
        combine = kernels.get(1);
        dispatch.arguments().putInt(Frame.OPERATION, Operation.DISPATCH.onHandle(handle));
        combine.arguments().putInt(Frame.OPERATION, Operation.COMBINE.onHandle(handle));
        keptRoutes = new KeptRoutes(binding.kept(), 0, Integer.BYTES, 0, geometry.topK());
        rollCall = membership == null ? null : new RollCall(binding, membership, handle);
    }

    public static KernelSource dispatchSource(KernelShape shape) {
        return shape.sourceOf("ll", "dispatch", Arguments.STRUCT, Arguments.FACTS);
    }

    public static KernelSource combineSource(KernelShape shape) {
        return shape.sourceOf("ll", "combine", Arguments.STRUCT, Arguments.FACTS);
    }

    public static Needs needsOf(Geometry geometry) {
        StagingLayout staging = StagingLayout.of(geometry);
        return new Needs(
                staging.segmentBytes(),
                geometry.nodes() > 1 ? staging.regionBytes(geometry.ranks()) : 0,
                HandleLayout.of(geometry).bytes());
    }

    public KeptRoutes keptRoutes() {
        return keptRoutes;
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
    public void labelInto(Tensor counts, @Nullable Tensor ids, @Nullable Tensor weights) {
        dispatch.arguments().putLong(Arguments.COUNTS, counts.address());
        Arguments.LABELS.set(dispatch.arguments(), ids, weights);
    }

    public void dispatch(Consignment rows, boolean split, Stream stream) {
        rows.writeTo(Arguments.CARGO, dispatch.arguments());
        dispatch.arguments()
                .putInt(Arguments.BATCH, (int) rows.input().size(0))
                .putLong(Frame.NOTE, strategy.dispatchNote(rows.lendable(windows), split))
                .putLong(Arguments.OFFER, rows.lendableScales(windows));
        send(Operation.DISPATCH, dispatchedBytes, split, stream);
        Arguments.TOP_K.clear(dispatch.arguments());
    }

    public void combine(Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        Arguments.CARGO.set(combine.arguments(), expertOutput, output);
        combine.arguments()
                .putInt(Arguments.BATCH, (int) output.size(0))
                .putLong(Frame.NOTE, strategy.combineNote(windows.placeOf(expertOutput), split));
        send(Operation.COMBINE, combinedBytes, split, stream);
    }

    public void complete(Operation operation, Stream stream) {
        if (rollCall != null) {
            rollCall.enqueue(operation, stream);
        }
        launch(operation, Frame.COMPLETE, stream);
    }

    private void send(Operation operation, long mailboxBytes, boolean split, Stream stream) {
        if (exchange == null && rollCall == null) {
            launch(operation, split ? Frame.SEND : Frame.SEND | Frame.COMPLETE, stream);
            return;
        }
        launch(operation, Frame.SEND, stream);
        if (exchange != null) {
            exchange.enqueue(mailboxes, 0, mailboxBytes, stream); // whole, since a captured call fixes its sizes
        }
        if (!split) {
            complete(operation, stream);
        }
    }

    private void launch(Operation operation, int phases, Stream stream) {
        Kernel kernel = operation == Operation.DISPATCH ? dispatch : combine;
        kernel.arguments().putInt(Frame.PHASES, phases);
        kernel.launch(strategy.blocks(), stream);
    }
}
