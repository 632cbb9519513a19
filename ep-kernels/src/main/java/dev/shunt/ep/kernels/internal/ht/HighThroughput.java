package dev.shunt.ep.kernels.internal.ht;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CombineTensors;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.args.SavedArguments;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.launch.Strategy;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.mask.RerouteKernel;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.nio.ByteBuffer;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Launches one handle's high-throughput kernels. Its callers have validated everything; it allocates nothing. */
public final class HighThroughput {

    // A third of a GPU's SMs cannot keep its memory busy, and L2 has room for the rows that they prefetch.
    private static final int FEW_SMS_DIVISOR = 3;

    private final Binding binding;
    private final HtLayout layout;
    private final Strategy strategy;
    private final WindowTable windows;

    private final Kernel route;
    private final Kernel gradients;
    private final @Nullable Kernel weights;
    // Each holds the one that its operation last used.
    private final Map<Operation, Pipeline> pipelines = new EnumMap<>(Operation.class);
    private final Pipeline plainCombine;
    private final Pipeline extendedCombine;
    private final NetworkExchange metadataExchange;
    private final @Nullable StepBarrier barrier;
    private final @Nullable RerouteKernel reroute;
    private boolean hasGivenWeights;

    /** Loads the kernels, so it belongs inside a collective. */
    public HighThroughput(Binding binding, @Nullable RankMask mask, int handle) {
        CommunicatorImpl comm = binding.comm();
        this.binding = binding;

        layout = HtLayout.of(binding);
        strategy = Strategy.choose(binding.geometry(), comm.topology(), comm.device());
        windows = comm.windows();
        Map<KernelSet.Role, Kernel> kernels = KernelSet.load(binding, layout);
        ByteBuffer forwarding = layout.forwarding()
                .upload(
                        comm.rank(),
                        comm.device(),
                        binding.kept() + layout.plan().forwarding());
        kernels.forEach((role, kernel) -> {
            Arguments.bind(kernel.arguments(), binding, layout, forwarding);
            kernel.arguments().putInt(CommonArguments.OPERATION, role.operation.onHandle(handle));
            if (role.movesRows()) {
                pipelines.putIfAbsent(role.operation, newPipeline(role.operation, kernel));
            }
        });
        route = requireNonNull(kernels.get(KernelSet.Role.ROUTE));
        gradients = requireNonNull(kernels.get(KernelSet.Role.WEIGHT_GRADIENTS));
        weights = kernels.get(KernelSet.Role.GIVEN_WEIGHTS);
        plainCombine = requireNonNull(pipelines.get(Operation.COMBINE));
        extendedCombine = newPipeline(Operation.COMBINE, requireNonNull(kernels.get(KernelSet.Role.EXTENDED_COMBINE)));
        metadataExchange = NetworkExchange.ofDispatch(binding, layout, true);
        barrier = mask == null ? null : new StepBarrier(binding, layout, forwarding, mask);
        reroute = mask == null ? null : new RerouteKernel(binding, mask);
    }

    private Pipeline newPipeline(Operation operation, Kernel kernel) {
        CommunicatorImpl comm = binding.comm();

        // Readers that share a cache should come to a zero-copy row together.
        boolean paced = operation.dispatches() && comm.topology().oneDevice() && comm.size() > 1;
        boolean hasFewSms =
                FEW_SMS_DIVISOR * strategy.blocks() * comm.topology().ranksOnDevice()
                        <= comm.device().processors();
        kernel.arguments().putInt(Arguments.PACED, paced ? 1 : 0).putInt(Arguments.HAS_FEW_SMS, hasFewSms ? 1 : 0);
        long slotBytes = layout.slotBytes(layout.geometry().rowsOf(operation));
        return operation.dispatches()
                ? new Pipeline(
                        kernel,
                        strategy.blocks(),
                        layout,
                        slotBytes,
                        NetworkExchange.ofDispatch(binding, layout, false),
                        0)
                : new Pipeline(
                        kernel, strategy.blocks(), layout, slotBytes, NetworkExchange.ofCombine(binding, layout), 1);
    }

    /** Enough wherever the ranks turn out to be, so that it can be known with no device. */
    public static BufferSizes sizesOf(Geometry geometry) {
        HtLayout shared = HtLayout.of(geometry, true);
        HtLayout apart = HtLayout.of(geometry, false);
        List<Long> ifShared = shared.staging().segmentBytes(geometry, shared.forwarding());
        List<Long> ifApart = apart.staging().segmentBytes(geometry, apart.forwarding());
        return new BufferSizes(
                IntStream.range(0, geometry.ranks())
                        .mapToObj(rank -> Math.max(ifShared.get(rank), ifApart.get(rank)))
                        .toList(),
                Math.max(shared.staging().regionBytes(), apart.staging().regionBytes()),
                Math.max(shared.plan().bytes(), apart.plan().bytes()));
    }

    /** The total; each local expert's count, padded count, offset and prefix sum; and the ranks' prefix sums. */
    public List<Tensor> counts(Lifetime handleLifetime) {
        PlanLayout plan = layout.plan();
        int experts = layout.geometry().localExperts(binding.comm().rank());
        return List.of(
                DenseTensor.viewing(handleLifetime, binding.kept() + PlanLayout.SUMMARY_TOTAL, DType.INT32, 1),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.counts(), DType.INT32, experts),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.paddedCounts(), DType.INT32, experts),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.offsets(), DType.INT32, experts),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.expertSums(), DType.INT32, experts),
                DenseTensor.viewing(
                        handleLifetime,
                        binding.kept() + plan.rankSums(),
                        DType.INT32,
                        layout.geometry().ranks()));
    }

    /** Where the handle keeps the size of the batch that it has routed. */
    public long keptBatch() {
        return binding.kept() + PlanLayout.SUMMARY_BATCH;
    }

    public KeptRoutes keptRoutes() {
        PlanLayout plan = layout.plan();
        return new KeptRoutes(
                binding.kept() + plan.topKRecords() + PlanLayout.ENTRY_ROUTE,
                binding.kept() + plan.starts(),
                barrier == null ? 0 : binding.kept() + PlanLayout.PLAN_VIEW,
                PlanLayout.TOP_K_RECORD.bytes(),
                layout.chunking().tokens(),
                layout.geometry().topK());
    }

    /** Of the last such call. */
    public RowPath pathOf(Operation operation) {
        ByteBuffer arguments = argumentsOf(operation);
        return operation.dispatches()
                ? RowPath.ofDispatch(arguments.getLong(CommonArguments.HEADER), arguments.getLong(Arguments.OFFER))
                : RowPath.ofCombine(arguments.getLong(CommonArguments.HEADER));
    }

    public void route(Tensor ids, @Nullable Tensor routed, Stream stream) {
        Arguments.TOP_K.set(route.arguments(), ids, routed);
        route.arguments().putInt(Arguments.BATCH, (int) ids.size(0));
        if (barrier != null) {
            barrier.enqueueAround(route, StepBarrier.BEFORE_ROUTE, stream);
            requireNonNull(reroute).enqueue(stream);
        }
        launch(route, HostRoute.COUNT_TOKENS, CommonArguments.SEND, stream);
        launch(route, HostRoute.SUM_CHUNKS, CommonArguments.SEND, stream);
        if (layout.multiNode()) {
            launch(route, HostRoute.EXPORT_METADATA, CommonArguments.COMPLETE, stream);
            metadataExchange.enqueue(0, layout.staging().metadataBytes(), route, stream);
            launch(route, HostRoute.RELAY_METADATA, CommonArguments.COMPLETE, stream);
        }
        launch(route, HostRoute.PLAN_ROWS, CommonArguments.COMPLETE, stream);
        launch(route, HostRoute.WRITE_RECORDS, CommonArguments.COMPLETE, stream);
        if (barrier != null) {
            barrier.enqueueAround(route, StepBarrier.AFTER_ROUTE, stream);
        }
    }

    /** Says where the next dispatch puts whichever of these are wanted. A backward one writes neither. */
    public void receiveTopKInto(@Nullable Tensor ids, @Nullable Tensor received) {
        Arguments.RECEIVED_TOP_K.set(argumentsOf(Operation.DISPATCH), ids, received);
    }

    /** Forward or backward. */
    public void dispatch(Operation operation, DispatchTensors rows, boolean split, Stream stream) {
        int batch = (int) rows.input().size(0);
        long input = rows.inputWindowOffset(windows);
        long output = rows.outputWindowOffset(windows, layout.geometry().mayDeliver());
        boolean delivers = strategy.delivers(batch, input, output);
        long header =
                delivers ? TransferFlags.STAGED | TransferFlags.DIRECT : strategy.dispatchHeader(input, output, split);
        long scales = TransferFlags.isZeroCopy(header) ? rows.scalesWindowOffset(windows) : WindowTable.NO_WINDOW;
        rows.writeTo(Arguments.TENSORS, argumentsOf(operation));
        argumentsOf(operation)
                .putInt(Arguments.BATCH, batch)
                .putInt(Arguments.ROWS, (int) rows.output().size(0))
                .putInt(Arguments.MUST_DELIVER, delivers && batch > 0 ? 1 : 0)
                .putLong(CommonArguments.HEADER, header)
                .putLong(Arguments.OFFER, scales != WindowTable.NO_WINDOW ? scales : strategy.offer(output));
        start(operation, split, stream);
    }

    /** Forward or backward. Given weights travel first, so a split call then sends only those. */
    public void combine(Operation operation, CombineTensors tensors, boolean split, Stream stream) {
        Tensor given = tensors.weights();
        hasGivenWeights = given != null;
        if (operation == Operation.COMBINE) {
            pipelines.put(operation, hasGivenWeights || tensors.hasEpilogue() ? extendedCombine : plainCombine);
        }
        boolean weighted = hasGivenWeights
                || (operation == Operation.COMBINE && layout.geometry().weighsInCombine());
        long header = strategy.combineHeader(windows.windowOffsetOf(tensors.input()), split && !hasGivenWeights);
        tensors.writeTo(Arguments.TENSORS, argumentsOf(operation));
        describeCombine(argumentsOf(operation), tensors)
                .putInt(Arguments.WEIGHTED, weighted ? 1 : 0)
                .putLong(CommonArguments.HEADER, header);
        if (given == null) {
            start(operation, split, stream);
            return;
        }
        shareWeights(given, tensors, split, stream);
        if (!split) {
            combineByGivenWeights(stream);
        }
    }

    private ByteBuffer describeCombine(ByteBuffer arguments, CombineTensors tensors) {
        return arguments
                .putInt(Arguments.BATCH, (int) tensors.output().size(0))
                .putInt(Arguments.ROWS, (int) tensors.input().size(0))
                .putLong(
                        Arguments.GIVEN_WEIGHTS,
                        hasGivenWeights ? binding.kept() + layout.plan().givenWeights() : 0);
    }

    private void shareWeights(Tensor given, CombineTensors tensors, boolean split, Stream stream) {
        Kernel kernel = requireNonNull(weights);
        ByteBuffer arguments = describeCombine(kernel.arguments(), tensors);
        Arguments.TOP_K.setWeights(arguments, given);
        long tag = CommonArguments.mix(
                CommonArguments.mix(0, arguments.getInt(CommonArguments.OPERATION)), given.address());
        arguments.putLong(CommonArguments.SPLIT_TAG, split ? tag : 0);
        launch(kernel, HostWeights.SHARE, CommonArguments.SEND, stream);
        metadataExchange.enqueue(0, weightBytes(), kernel, stream);
    }

    private void combineByGivenWeights(Stream stream) {
        Kernel kernel = requireNonNull(weights);
        if (layout.multiNode()) {
            launch(kernel, HostWeights.RELAY, CommonArguments.COMPLETE, stream);
            kernel.arguments().putLong(CommonArguments.SPLIT_TAG, 0);
        }
        launch(kernel, HostWeights.COLLECT, CommonArguments.COMPLETE, stream);
        extendedCombine.run(stream);
        end(Operation.COMBINE, extendedCombine, stream);
    }

    private long weightBytes() {
        return (long) layout.geometry().maxTokens() * layout.geometry().topK() * Float.BYTES;
    }

    /** Says what the next backward combine brings back after its rows. */
    public void returnGradients(Tensor ofRows, Tensor ofTokens) {
        Arguments.TENSORS.set(gradients.arguments(), ofRows, ofTokens);
        gradients.arguments().putInt(Arguments.BATCH, (int) ofTokens.size(0));
    }

    /** Follows a send. */
    public void save(Operation operation, SavedArguments saved) {
        saved.save(0, pipelineOf(operation).kernel());
        saved.save(1, operation == Operation.COMBINE && hasGivenWeights ? weights : gradients);
    }

    public void complete(Operation operation, SavedArguments saved, Stream stream) {
        Kernel sent = saved.restore(0);
        if (saved.restore(1) == weights) {
            combineByGivenWeights(stream);
            return;
        }
        Pipeline pipeline = sent == extendedCombine.kernel()
                ? extendedCombine
                : sent == plainCombine.kernel() ? plainCombine : pipelineOf(operation);
        pipeline.complete(stream);
        end(operation, pipeline, stream);
    }

    /** Follows an operation's rows. */
    private void end(Operation operation, Pipeline rows, Stream stream) {
        if (operation == Operation.COMBINE_BACKWARD) {
            gatherWeightGradients(stream);
        }
        if (barrier != null) {
            barrier.enqueueAfter(operation, rows.kernel(), gradients, stream);
        }
    }

    private void gatherWeightGradients(Stream stream) {
        launch(gradients, HostGradients.TO_FORWARDERS, CommonArguments.SEND, stream);
        if (layout.multiNode()) {
            launch(gradients, HostGradients.TO_SOURCES, CommonArguments.COMPLETE, stream);
            plainCombine.exchange().enqueue(0, weightBytes(), gradients, stream);
        }
        launch(gradients, HostGradients.COLLECT, CommonArguments.COMPLETE, stream);
    }

    private void start(Operation operation, boolean split, Stream stream) {
        if (split) {
            pipelineOf(operation).send(stream);
        } else {
            pipelineOf(operation).run(stream);
            end(operation, pipelineOf(operation), stream);
        }
    }

    private Pipeline pipelineOf(Operation operation) {
        return requireNonNull(pipelines.get(operation));
    }

    private ByteBuffer argumentsOf(Operation operation) {
        return pipelineOf(operation).kernel().arguments();
    }

    private void launch(Kernel kernel, int stage, int phases, Stream stream) {
        kernel.arguments().putInt(Arguments.FROM_TICK, stage).putInt(CommonArguments.PHASES, phases);
        kernel.launch(strategy.blocks(), stream);
    }
}
