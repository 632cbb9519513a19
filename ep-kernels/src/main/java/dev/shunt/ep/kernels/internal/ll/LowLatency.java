package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.args.SavedArguments;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.launch.Strategy;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Launches one handle's low-latency kernels. Its callers have validated everything; it allocates nothing. */
public final class LowLatency {
    /** The lane's windows, beside its staging. See {@link BufferLayout}. */
    public record Buffers(Window routing, @Nullable Window marked) {}

    private final int blocks;
    private final int rowBytes;
    private final int mostChunkTokens;
    private final ModeChooser modes;
    private final WindowTable windows;
    private final @Nullable TaggedExchange exchange;
    private final ExchangeBuffers networkBuffers;
    private final long dispatchedBytes;
    private final long combinedBytes;
    private final Kernel dispatch;
    private final Kernel combine;
    private final KeptRoutes keptRoutes;

    /** Loads the kernels, so it belongs inside a collective. */
    public LowLatency(Binding binding, Buffers buffers, @Nullable RankMask mask, int handle) {
        CommunicatorImpl comm = binding.comm();
        Geometry geometry = binding.geometry();
        Strategy strategy = Strategy.choose(geometry, comm.topology(), comm.device());
        blocks = strategy.blocks();
        rowBytes = geometry.rowBytes();
        mostChunkTokens = Arguments.mostChunkTokens(geometry);
        windows = comm.windows();
        exchange = binding.signals().exchange();
        modes = new ModeChooser(strategy, comm.topology(), exchange != null);
        keptRoutes = new KeptRoutes(binding.kept(), 0, Integer.BYTES, 0, geometry.topK());
        LaneBinding lane = new LaneBinding(
                binding,
                LaneBuffer.of(buffers.routing, comm.size()),
                LaneBuffer.of(Objects.requireNonNullElse(buffers.marked, buffers.routing), comm.size()),
                modes.sharesCounts(),
                mask);

        BufferLayout layout = lane.layout();
        dispatchedBytes = layout.usedNetworkBytes(geometry, geometry.dispatchRows());
        combinedBytes = layout.usedNetworkBytes(geometry, geometry.combineRows());
        long toReceiveIn = binding.regionAddress();
        long stride = layout.networkBufferBytes();
        networkBuffers = ExchangeBuffers.among(
                comm.topology().internodePeers(), toReceiveIn + comm.size() * stride, toReceiveIn, stride);

        List<KernelSource> sources = sourcesOf(geometry);
        List<Kernel> kernels = comm.device()
                .load(List.of(
                        KernelShape.specOf(binding, sources.get(0), Arguments.STRUCT, () -> new HostDispatch(lane)),
                        KernelShape.specOf(binding, sources.get(1), Arguments.STRUCT, () -> new HostCombine(lane))));
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), lane));
        dispatch = kernels.get(0);
        combine = kernels.get(1);
        dispatch.arguments().putInt(CommonArguments.OPERATION, Operation.DISPATCH.onHandle(handle));
        combine.arguments().putInt(CommonArguments.OPERATION, Operation.COMBINE.onHandle(handle));
    }

    /** Dispatch, and then combine. */
    public static List<KernelSource> sourcesOf(Geometry geometry) {
        return List.of(
                LowLatencyShape.ofDispatch(geometry).dispatchSource(),
                LowLatencyShape.ofCombine(geometry).combineSource());
    }

    public static BufferSizes sizesOf(Geometry geometry) {
        return new BufferSizes(
                BufferLayout.stagingBytes(geometry),
                BufferLayout.networkBytes(geometry),
                HandleLayout.of(geometry).bytes());
    }

    public KeptRoutes keptRoutes() {
        return keptRoutes;
    }

    /** Of the last such call. */
    public RowPath pathOf(Operation operation) {
        int dispatched = dispatch.arguments().getInt(Arguments.MODE);
        return operation == Operation.DISPATCH
                ? Mode.pathOfDispatch(dispatched)
                : Mode.pathOfCombine(combine.arguments().getInt(Arguments.MODE), dispatched);
    }

    /** Gives the next dispatch new routing; or with nulls, the copy that the last one kept. */
    public void route(@Nullable Tensor ids, @Nullable Tensor weights) {
        if (ids == null || weights == null) {
            Arguments.TOP_K.clear(dispatch.arguments());
        } else {
            Arguments.TOP_K.set(dispatch.arguments(), ids, weights);
        }
    }

    /** Says where the next dispatch puts its counts and, in the rank-major layout, its ids and weights. */
    public void receiveTopKInto(Tensor counts, @Nullable Tensor ids, @Nullable Tensor weights) {
        dispatch.arguments().putLong(Arguments.COUNTS, counts.address());
        Arguments.RECEIVED_TOP_K.set(dispatch.arguments(), ids, weights);
    }

    public void dispatch(DispatchTensors rows, boolean split, Stream stream) {
        int batch = (int) rows.input().size(0);
        long inputOffset = rows.inputWindowOffset(windows);
        long outputOffset = windows.windowOffsetOf(rows.output());
        int mode = modes.ofDispatch(batch, inputOffset, outputOffset, split);
        rows.writeTo(Arguments.TENSORS, dispatch.arguments());
        dispatch.arguments()
                .putInt(Arguments.CHUNK_WORDS, Arguments.chunkWords(batch, mostChunkTokens))
                .putLong(Arguments.SCALES_OFFER, rows.scalesWindowOffset(windows));
        describe(dispatch, batch, mode, Mode.has(mode, Mode.OFFERS_OUTPUT) ? outputOffset : inputOffset);
        send(dispatch, dispatchedBytes, split, stream);
    }

    public void combine(Tensor expertOutput, Tensor output, boolean split, Stream stream) {
        long inputOffset = windows.windowOffsetOf(expertOutput);
        Arguments.TENSORS.set(combine.arguments(), expertOutput, output);
        int batch = (int) output.size(0);
        combine.arguments().putInt(Arguments.WARP_STRETCHES, Arguments.warpStretches(batch, rowBytes, blocks));
        describe(combine, batch, modes.ofCombine(inputOffset, split), inputOffset);
        send(combine, combinedBytes, split, stream);
    }

    /** Follows a send. */
    public void save(Operation operation, SavedArguments saved) {
        saved.save(0, kernelOf(operation));
    }

    public void complete(Operation operation, SavedArguments saved, Stream stream) {
        saved.restore(0, kernelOf(operation));
        launch(kernelOf(operation), CommonArguments.COMPLETE, stream);
    }

    private Kernel kernelOf(Operation operation) {
        return operation == Operation.DISPATCH ? dispatch : combine;
    }

    // An empty tensor needs no window: any offset will do for it.
    private static void describe(Kernel kernel, int batch, int mode, long windowOffset) {
        kernel.arguments()
                .putInt(Arguments.BATCH, batch)
                .putInt(Arguments.MODE, mode)
                .putLong(CommonArguments.HEADER, windowOffset == WindowTable.NO_WINDOW ? 0 : windowOffset);
    }

    private void send(Kernel kernel, long networkBytes, boolean split, Stream stream) {
        ByteBuffer arguments = kernel.arguments();
        int operation = arguments.getInt(CommonArguments.OPERATION);
        long tag = CommonArguments.mix(
                CommonArguments.mix(CommonArguments.mix(0, operation), arguments.getInt(Arguments.BATCH)),
                arguments.getInt(Arguments.MODE));
        arguments.putLong(CommonArguments.SPLIT_TAG, split ? tag : 0);
        if (exchange == null) {
            launch(kernel, split ? CommonArguments.SEND : CommonArguments.SEND | CommonArguments.COMPLETE, stream);
            return;
        }
        launch(kernel, CommonArguments.SEND, stream);
        // Whole buffers, since a captured call fixes its sizes.
        exchange.enqueue(networkBuffers, 0, networkBytes, operation, stream);
        if (!split) {
            launch(kernel, CommonArguments.COMPLETE, stream);
        }
    }

    private void launch(Kernel kernel, int phases, Stream stream) {
        kernel.arguments().putInt(CommonArguments.PHASES, phases);
        kernel.launch(blocks, stream);
    }
}
