package dev.shunt.ep.kernels.internal.ht;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.KernelSpec;
import dev.shunt.device.internal.Lifetime;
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
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Launches one handle's high-throughput kernels. Its callers have validated everything; it allocates nothing. */
public final class HighThroughput {
    private static final List<Operation> MOVES =
            List.of(Operation.DISPATCH, Operation.COMBINE, Operation.DISPATCH_BACKWARD, Operation.COMBINE_BACKWARD);

    private final Binding binding;
    private final HtLayout layout;
    private final Strategy strategy;
    private final WindowTable windows;
    private final int handle;
    private final Kernel route;
    private final Kernel gradients;
    private final Map<Operation, Pipeline> pipelines = new EnumMap<>(Operation.class);
    private final NetworkExchange metadataExchange;

    /** Loads the kernels, so it belongs inside a collective. */
    public HighThroughput(Binding binding, int handle) {
        CommunicatorImpl comm = binding.comm();
        this.binding = binding;
        this.handle = handle;
        layout = HtLayout.of(binding.geometry(), comm.topology().oneDevice());
        strategy = Strategy.choose(binding.geometry(), comm.topology(), comm.device());
        windows = comm.windows();
        Geometry geometry = binding.geometry();
        List<KernelSource> routingSources = routingSources(KernelShape.of(geometry, geometry.plainRows()));
        List<KernelSpec> specs = new ArrayList<>(List.of(
                KernelShape.specOf(
                        binding, routingSources.get(0), Arguments.STRUCT, () -> new HostRoute(binding, layout)),
                KernelShape.specOf(
                        binding, routingSources.get(1), Arguments.STRUCT, () -> new HostGradients(binding, layout))));
        MOVES.forEach(operation -> specs.add(specOf(operation)));
        List<Kernel> kernels = comm.device().load(specs);
        ByteBuffer forwarding = layout.forwarding()
                .upload(
                        comm.rank(),
                        comm.device(),
                        binding.kept() + layout.plan().forwarding());
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), binding, layout, forwarding));
        route = kernels.get(0);
        gradients = kernels.get(1);
        MOVES.forEach(operation ->
                pipelines.put(operation, newPipeline(operation, kernels.get(2 + MOVES.indexOf(operation)))));
        metadataExchange = NetworkExchange.ofDispatch(binding, layout, true);
        route.arguments().putInt(CommonArguments.OPERATION, Operation.ROUTE.onHandle(handle));
        gradients.arguments().putInt(CommonArguments.OPERATION, Operation.WEIGHT_GRADIENTS.onHandle(handle));
    }

    private KernelSpec specOf(Operation operation) {
        RowFormat rows = layout.geometry().rowsOf(operation);
        return KernelShape.specOf(
                binding,
                sourceOf(layout.geometry(), operation),
                Arguments.STRUCT,
                () -> operation.dispatches()
                        ? new HostDispatch(binding, layout, rows)
                        : new HostCombine(binding, layout, rows));
    }

    private static KernelSource sourceOf(Geometry geometry, Operation move) {
        KernelShape shape = KernelShape.of(geometry, geometry.rowsOf(move));
        return move.dispatches() ? dispatchSource(shape) : combineSource(shape);
    }

    /** All that a handle loads. */
    public static List<KernelSource> sourcesOf(Geometry geometry) {
        List<KernelSource> sources = new ArrayList<>(routingSources(KernelShape.of(geometry, geometry.plainRows())));
        MOVES.forEach(move -> sources.add(sourceOf(geometry, move)));
        return sources;
    }

    private Pipeline newPipeline(Operation operation, Kernel kernel) {
        CommunicatorImpl comm = binding.comm();
        boolean weighted = operation == Operation.COMBINE && layout.geometry().weighsInCombine();
        // Readers that share a cache should come to a zero-copy row together.
        boolean paced = operation.dispatches() && comm.topology().oneDevice() && comm.size() > 1;
        kernel.arguments()
                .putInt(CommonArguments.OPERATION, operation.onHandle(handle))
                .putInt(Arguments.WEIGHTED, weighted ? 1 : 0)
                .putInt(Arguments.PACED, paced ? 1 : 0);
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

    /** Those of {@code route}, and of the weights' gradients. */
    public static List<KernelSource> routingSources(KernelShape shape) {
        return List.of(
                sourceOf(shape.withoutRows(), "route", HostRoute.FACTS),
                sourceOf(shape.withoutRows(), "gradients", HostGradients.FACTS));
    }

    public static KernelSource dispatchSource(KernelShape shape) {
        return sourceOf(shape, "dispatch", List.of());
    }

    public static KernelSource combineSource(KernelShape shape) {
        return sourceOf(shape, "combine", List.of());
    }

    private static KernelSource sourceOf(KernelShape shape, String name, List<Fact> ownFacts) {
        List<Fact> facts = new ArrayList<>(Arguments.FACTS);
        facts.addAll(ownFacts);
        return shape.sourceOf("ht", name, Arguments.STRUCT, facts);
    }

    /** Enough wherever the ranks turn out to be, so that it can be known with no device. */
    public static BufferSizes sizesOf(Geometry geometry) {
        HtLayout shared = HtLayout.of(geometry, true);
        HtLayout apart = HtLayout.of(geometry, false);
        return new BufferSizes(
                Math.max(shared.staging().segmentBytes(), apart.staging().segmentBytes()),
                Math.max(shared.staging().regionBytes(), apart.staging().regionBytes()),
                Math.max(shared.plan().bytes(), apart.plan().bytes()));
    }

    /** The total, and each local expert's count, padded count and offset, as views of the handle's memory. */
    public List<Tensor> counts(Lifetime handleLifetime) {
        PlanLayout plan = layout.plan();
        int experts = layout.geometry().localExperts(binding.comm().rank());
        return List.of(
                DenseTensor.viewing(handleLifetime, binding.kept() + PlanLayout.SUMMARY_TOTAL, DType.INT32, 1),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.counts(), DType.INT32, experts),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.paddedCounts(), DType.INT32, experts),
                DenseTensor.viewing(handleLifetime, binding.kept() + plan.offsets(), DType.INT32, experts));
    }

    public KeptRoutes keptRoutes() {
        PlanLayout plan = layout.plan();
        return new KeptRoutes(
                binding.kept() + plan.topKRecords() + PlanLayout.ENTRY_ROUTE,
                binding.kept() + plan.starts(),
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

    public void route(Tensor ids, Tensor weights, Stream stream) {
        Arguments.TOP_K.set(route.arguments(), ids, weights);
        route.arguments().putInt(Arguments.BATCH, (int) ids.size(0));
        launch(route, HostRoute.COUNT_TOKENS, CommonArguments.SEND, stream);
        launch(route, HostRoute.SUM_CHUNKS, CommonArguments.SEND, stream);
        if (layout.multiNode()) {
            launch(route, HostRoute.EXPORT_METADATA, CommonArguments.COMPLETE, stream);
            metadataExchange.enqueue(0, layout.staging().metadataBytes(), route, stream);
            launch(route, HostRoute.RELAY_METADATA, CommonArguments.COMPLETE, stream);
        }
        launch(route, HostRoute.PLAN_ROWS, CommonArguments.COMPLETE, stream);
        launch(route, HostRoute.WRITE_RECORDS, CommonArguments.COMPLETE, stream);
    }

    /** Says where the next dispatch puts the ids and weights of its rows.  A backward one writes neither. */
    public void receiveTopKInto(@Nullable Tensor ids, Tensor weights) {
        Arguments.RECEIVED_TOP_K.set(argumentsOf(Operation.DISPATCH), ids, weights);
    }

    /** Forward or backward. */
    public void dispatch(Operation operation, DispatchTensors rows, boolean split, Stream stream) {
        long header = strategy.dispatchHeader(rows.inputWindowOffset(windows), split);
        long scales = rows.scalesWindowOffset(windows);
        rows.writeTo(Arguments.TENSORS, argumentsOf(operation));
        argumentsOf(operation)
                .putInt(Arguments.BATCH, (int) rows.input().size(0))
                .putInt(Arguments.ROWS, (int) rows.output().size(0))
                .putLong(CommonArguments.HEADER, header)
                .putLong(
                        Arguments.OFFER,
                        scales != WindowTable.NO_WINDOW
                                ? scales
                                : strategy.offer(windows.windowOffsetOf(rows.output())));
        start(operation, split, stream);
    }

    /** Forward or backward. */
    public void combine(Operation operation, Tensor expertRows, Tensor output, boolean split, Stream stream) {
        Arguments.TENSORS.set(argumentsOf(operation), expertRows, output);
        argumentsOf(operation)
                .putInt(Arguments.BATCH, (int) output.size(0))
                .putInt(Arguments.ROWS, (int) expertRows.size(0))
                .putLong(CommonArguments.HEADER, strategy.combineHeader(windows.windowOffsetOf(expertRows), split));
        start(operation, split, stream);
    }

    /** Says what the next backward combine brings back after its rows. */
    public void returnGradients(Tensor ofRows, Tensor ofTokens) {
        Arguments.TENSORS.set(gradients.arguments(), ofRows, ofTokens);
        gradients.arguments().putInt(Arguments.BATCH, (int) ofTokens.size(0));
    }

    /** Follows a send. */
    public void save(Operation operation, SavedArguments saved) {
        saved.save(0, pipelineOf(operation).kernel());
        saved.save(1, gradients);
    }

    public void complete(Operation operation, SavedArguments saved, Stream stream) {
        saved.restore(0, pipelineOf(operation).kernel());
        pipelineOf(operation).complete(stream);
        if (operation == Operation.COMBINE_BACKWARD) {
            saved.restore(1, gradients);
            gatherWeightGradients(stream);
        }
    }

    /** Follows a backward combine. */
    public void gatherWeightGradients(Stream stream) {
        launch(gradients, HostGradients.TO_FORWARDERS, CommonArguments.SEND, stream);
        if (layout.multiNode()) {
            launch(gradients, HostGradients.TO_SOURCES, CommonArguments.COMPLETE, stream);
            Geometry geometry = layout.geometry();
            pipelineOf(Operation.COMBINE)
                    .exchange()
                    .enqueue(0, (long) geometry.maxTokens() * geometry.topK() * Float.BYTES, gradients, stream);
        }
        launch(gradients, HostGradients.COLLECT, CommonArguments.COMPLETE, stream);
    }

    private void start(Operation operation, boolean split, Stream stream) {
        if (split) {
            pipelineOf(operation).send(stream);
        } else {
            pipelineOf(operation).run(stream);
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
