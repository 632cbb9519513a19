package dev.shunt.ep.kernels.internal.ll;

import static java.util.Objects.requireNonNull;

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
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.args.SavedArguments;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.launch.Strategy;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.mask.RerouteKernel;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Launches one handle's low-latency kernels. Its callers have validated everything; it allocates nothing. */
public final class LowLatency {
    /** The lane's windows, beside its staging. See {@link BufferLayout}. */
    public record Buffers(Window routing, @Nullable Window marked) {}

    private static final List<Operation> OPERATIONS =
            List.of(Operation.DISPATCH, Operation.COMBINE, Operation.COMBINE, Operation.GIVEN_WEIGHTS);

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
    private final Kernel extendedCombine;
    private final @Nullable Kernel weights;
    private final @Nullable RerouteKernel reroute;
    private final int weightBlocks;
    private final long weightBytes;
    private final boolean stagesRows;
    private final boolean appliesWeights;
    private final long kept;
    private final HandleLayout keptLayout;
    private final KeptRoutes keptRoutes;

    // Of the last call: the kernel that it began with, any that is to follow when that is complete, and its combine.
    private @Nullable Kernel begun;
    private @Nullable Kernel following;
    private Kernel lastCombine;
    private boolean sendsRowsWithWeights;

    /** Loads the kernels, so it belongs inside a collective. */
    public LowLatency(Binding binding, Buffers buffers, @Nullable RankMask mask, int handle) {
        CommunicatorImpl comm = binding.comm();
        Geometry geometry = binding.geometry();
        Strategy strategy = Strategy.choose(geometry, comm.topology(), comm.device());
        blocks = strategy.blocks();
        rowBytes = geometry.rowBytes();
        weightBlocks = Arguments.weightBlocks(geometry, blocks);
        stagesRows = geometry.stagesRows();
        appliesWeights = geometry.weighsInCombine();
        kept = binding.kept();
        keptLayout = HandleLayout.of(geometry);
        mostChunkTokens = Arguments.mostChunkTokens(geometry);
        windows = comm.windows();
        exchange = binding.signals().exchange();
        modes = new ModeChooser(strategy, exchange != null);
        keptRoutes = new KeptRoutes(binding.kept(), 0, 0, Integer.BYTES, 0, geometry.topK());
        LaneBinding lane = new LaneBinding(
                binding,
                LaneBuffer.of(buffers.routing, comm.size()),
                LaneBuffer.of(Objects.requireNonNullElse(buffers.marked, buffers.routing), comm.size()),
                modes.sharesCounts(),
                mask);

        BufferLayout layout = lane.layout();
        dispatchedBytes = layout.usedNetworkBytes(geometry, geometry.dispatchRows());
        combinedBytes = layout.usedNetworkBytes(geometry, geometry.combineRows());
        weightBytes = layout.usedForWeights(geometry);
        long toReceiveIn = binding.regionAddress();
        long stride = layout.networkBufferBytes();
        networkBuffers = ExchangeBuffers.among(
                comm.topology().internodePeers(),
                toReceiveIn + BufferLayout.networkHalfBytes(binding),
                toReceiveIn,
                stride);

        List<KernelSource> sources = sourcesOf(geometry);
        List<Supplier<Consumer<ByteBuffer>>> onHost = List.of(
                () -> new HostDispatch(lane),
                () -> new HostCombine(lane, false),
                () -> new HostCombine(lane, true),
                () -> new HostWeights(lane));
        List<Kernel> kernels = comm.device()
                .load(IntStream.range(0, sources.size())
                        .mapToObj(index ->
                                KernelShape.specOf(binding, sources.get(index), Arguments.STRUCT, onHost.get(index)))
                        .toList());
        for (int index = 0; index < kernels.size(); index++) {
            Arguments.bind(kernels.get(index).arguments(), lane);
            kernels.get(index)
                    .arguments()
                    .putInt(CommonArguments.OPERATION, OPERATIONS.get(index).onHandle(handle));
        }
        dispatch = kernels.get(0);
        combine = kernels.get(1);
        extendedCombine = kernels.get(2);
        weights = geometry.isExpertMajor() ? kernels.get(3) : null;
        reroute = mask != null && geometry.reroutes() ? new RerouteKernel(binding, mask) : null;
        lastCombine = combine;
    }

    /** In the order of {@link #OPERATIONS}. Only the expert-major layout has the last. */
    public static List<KernelSource> sourcesOf(Geometry geometry) {
        LowLatencyShape sums = LowLatencyShape.ofCombine(geometry);
        return List.of(
                        LowLatencyShape.ofDispatch(geometry).dispatchSource(),
                        sums.combineSource(false),
                        sums.combineSource(true),
                        sums.weightsSource())
                .subList(0, OPERATIONS.size() - (geometry.isExpertMajor() ? 0 : 1));
    }

    /** The largest batch that can be written straight into the peers' outputs; -1 if none can. */
    public int mostDirectTokens() {
        return modes.mostDirectTokens();
    }

    public static BufferSizes sizesOf(Geometry geometry) {
        return new BufferSizes(
                BufferLayout.stagingBytes(geometry),
                BufferLayout.networkBytes(geometry),
                HandleLayout.of(geometry).bytes());
    }

    /** Where the handle keeps the size of the batch that it has routed. */
    public long keptBatch() {
        return kept + keptLayout.summary() + HandleLayout.SUMMARY_BATCH;
    }

    public KeptRoutes keptRoutes() {
        return keptRoutes;
    }

    /** Of the last such call. */
    public RowPath pathOf(Operation operation) {
        int dispatched = dispatch.arguments().getInt(Arguments.MODE);
        return operation == Operation.DISPATCH
                ? Mode.pathOfDispatch(dispatched)
                : Mode.pathOfCombine(lastCombine.arguments().getInt(Arguments.MODE), dispatched);
    }

    /** Gives the next dispatch new routing; or with no ids, the copy that the last one kept. */
    public void route(@Nullable Tensor ids, @Nullable Tensor routed) {
        if (ids == null) {
            Arguments.TOP_K.clear(dispatch.arguments());
        } else {
            Arguments.TOP_K.set(dispatch.arguments(), ids, routed);
        }
    }

    /** Says where the next dispatch puts whichever of these are wanted. */
    public void receiveTopKInto(@Nullable Tensor counts, @Nullable Tensor ids, @Nullable Tensor received) {
        dispatch.arguments().putLong(Arguments.COUNTS, counts == null ? 0 : counts.address());
        Arguments.RECEIVED_TOP_K.set(dispatch.arguments(), ids, received);
    }

    public void dispatch(DispatchTensors rows, boolean split, Stream stream) {
        int batch = (int) rows.input().size(0);
        long inputOffset = rows.inputWindowOffset(windows);
        long outputOffset = rows.outputWindowOffset(windows, !stagesRows);
        int mode = stagesRows
                ? modes.ofDispatch(batch, inputOffset, outputOffset, split)
                : modes.ofUnstagedDispatch(
                        batch, inputOffset, outputOffset, rows.output().bytes() == 0);
        rows.writeTo(Arguments.TENSORS, dispatch.arguments());
        dispatch.arguments()
                .putInt(Arguments.MUST_DELIVER, !stagesRows && batch > 0 && Mode.has(mode, Mode.DIRECT) ? 1 : 0)
                .putInt(Arguments.CHUNK_WORDS, Arguments.chunkWords(batch, mostChunkTokens))
                .putLong(Arguments.SCALES_OFFER, rows.scalesWindowOffset(windows));
        boolean namesOutput = Mode.has(mode, Mode.OFFERS_OUTPUT) && !Mode.has(mode, Mode.ZERO_COPY);
        describe(dispatch, batch, mode, namesOutput ? outputOffset : inputOffset);
        if (reroute != null && Arguments.TOP_K.isSet(dispatch.arguments())) {
            reroute.enqueue(stream);
        }
        begin(dispatch, dispatchedBytes, null, split, stream);
    }

    public void sendRowsWithWeights() {
        sendsRowsWithWeights = true;
    }

    /** Given weights travel first, so by default a split call then sends only those. */
    public void combine(CombineTensors tensors, boolean split, Stream stream) {
        Tensor given = tensors.weights();
        long inputOffset = windows.windowOffsetOf(tensors.input());
        int batch = (int) tensors.output().size(0);
        lastCombine = tensors.hasEpilogue() ? extendedCombine : combine;
        ByteBuffer arguments = lastCombine.arguments();
        tensors.writeTo(Arguments.TENSORS, arguments);
        Arguments.chooseWeights(arguments, kept, keptLayout, given != null, appliesWeights);
        arguments.putInt(Arguments.WARP_STRETCHES, Arguments.warpStretches(batch, rowBytes, blocks));
        boolean splitsRows = split && (given == null || sendsRowsWithWeights);
        describe(lastCombine, batch, modes.ofCombine(inputOffset, splitsRows), inputOffset);
        if (given != null) {
            Kernel first = requireNonNull(weights);
            Arguments.TOP_K.setWeights(first.arguments(), given);
            describe(first, batch, 0, 0);
            if (split && !splitsRows) {
                begin(first, weightBytes, lastCombine, true, stream);
                return;
            }
            send(first, weightBytes, false, stream);
        }
        begin(lastCombine, combinedBytes, null, split, stream);
    }

    /** Follows a send. */
    public void save(SavedArguments saved) {
        saved.save(0, begun);
        saved.save(1, following);
    }

    public void complete(SavedArguments saved, Stream stream) {
        launch(requireNonNull(saved.restore(0)), CommonArguments.COMPLETE, stream);
        Kernel anyCombine = saved.restore(1);
        if (anyCombine != null) {
            send(anyCombine, combinedBytes, false, stream);
        }
    }

    private void begin(Kernel kernel, long networkBytes, @Nullable Kernel next, boolean split, Stream stream) {
        begun = kernel;
        following = next;
        send(kernel, networkBytes, split, stream);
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
        kernel.launch(kernel == weights ? weightBlocks : blocks, stream);
    }
}
