package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.WindowTable;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Kernel;
import dev.shunt.device.internal.KernelSource;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.Needs;
import dev.shunt.ep.kernels.internal.Operation;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.Strategy;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Launches one handle's high-throughput kernels. Its callers have validated everything; it allocates nothing. */
public final class HighThroughput {
    private final Binding binding;
    private final Scheme scheme;
    private final Strategy strategy;
    private final WindowTable windows;
    private final int handle;
    private final Kernel route;
    private final Kernel gradients;
    private final Pipeline dispatch;
    private final Pipeline combine;
    private final Crossing manifests;

    /** Loads the kernels, so it belongs inside a collective. */
    public HighThroughput(Binding binding, int handle) {
        Team team = binding.team();
        this.binding = binding;
        this.handle = handle;
        scheme = Scheme.of(binding.geometry(), team.topology().oneDevice());
        strategy = Strategy.choose(binding.geometry(), team.topology(), team.device());
        windows = team.windows();
        List<KernelSource> sources = sourcesOf(KernelShape.of(binding.geometry()));
        List<Kernel> kernels = team.device()
                .load(List.of(
                        KernelShape.specOf(sources.get(0), Arguments.STRUCT, () -> new HostRoute(binding, scheme)),
                        KernelShape.specOf(sources.get(1), Arguments.STRUCT, () -> new HostGradients(binding, scheme)),
                        KernelShape.specOf(sources.get(2), Arguments.STRUCT, () -> new HostDispatch(binding, scheme)),
                        KernelShape.specOf(sources.get(3), Arguments.STRUCT, () -> new HostCombine(binding, scheme))));
        ByteBuffer rails = scheme.rails()
                .upload(
                        team.rank(),
                        team.device(),
                        binding.kept() + scheme.plan().rails());
        kernels.forEach(kernel -> Arguments.bind(kernel.arguments(), binding, scheme, rails));
        route = kernels.get(0);
        gradients = kernels.get(1);
        dispatch = new Pipeline(kernels.get(2), strategy.blocks(), scheme, Crossing.outward(binding, scheme, false), 0);
        combine = new Pipeline(kernels.get(3), strategy.blocks(), scheme, Crossing.homeward(binding, scheme), 1);
        manifests = Crossing.outward(binding, scheme, true);
        route.arguments().putInt(Frame.OPERATION, Operation.ROUTE.onHandle(handle));
        gradients.arguments().putInt(Frame.OPERATION, Operation.WEIGHT_GRADIENTS.onHandle(handle));
        dispatch.kernel().arguments().putInt(Frame.OPERATION, Operation.DISPATCH.onHandle(handle));
        // Readers that share a cache should come to a lent row together.
        dispatch.kernel().arguments().putInt(Arguments.PACED, team.topology().oneDevice() && team.size() > 1 ? 1 : 0);
    }

    public static List<KernelSource> sourcesOf(KernelShape shape) {
        return List.of(
                sourceOf(shape.withoutRows(), "route", HostRoute.FACTS),
                sourceOf(shape.withoutRows(), "gradients", HostGradients.FACTS),
                sourceOf(shape, "dispatch", List.of()),
                sourceOf(shape, "combine", List.of()));
    }

    private static KernelSource sourceOf(KernelShape shape, String name, List<Fact> ownFacts) {
        List<Fact> facts = new ArrayList<>(Arguments.FACTS);
        facts.addAll(ownFacts);
        return shape.sourceOf("ht", name, Arguments.STRUCT, facts);
    }

    /** Enough wherever the ranks turn out to be, so that it can be known with no device. */
    public static Needs needsOf(Geometry geometry) {
        Scheme shared = Scheme.of(geometry, true);
        Scheme apart = Scheme.of(geometry, false);
        return new Needs(
                Math.max(shared.staging().segmentBytes(), apart.staging().segmentBytes()),
                Math.max(shared.staging().regionBytes(), apart.staging().regionBytes()),
                Math.max(shared.plan().bytes(), apart.plan().bytes()));
    }

    /** The total, and each local expert's count, padded count and offset, as views of the handle's memory. */
    public List<Tensor> counts() {
        PlanLayout plan = scheme.plan();
        int experts = scheme.geometry().localExperts(binding.team().rank());
        return List.of(
                Tensor.wrap(binding.kept() + PlanLayout.SUMMARY_TOTAL, DType.INT32, 1),
                Tensor.wrap(binding.kept() + plan.counts(), DType.INT32, experts),
                Tensor.wrap(binding.kept() + plan.paddedCounts(), DType.INT32, experts),
                Tensor.wrap(binding.kept() + plan.offsets(), DType.INT32, experts));
    }

    /** Of the last such call. */
    public RowPath pathOf(Operation operation) {
        ByteBuffer dispatched = dispatch.kernel().arguments();
        return operation == Operation.DISPATCH
                ? RowPath.ofDispatch(dispatched.getLong(Frame.NOTE), dispatched.getLong(Arguments.OFFER))
                : RowPath.ofCombine(combine.kernel().arguments().getLong(Frame.NOTE));
    }

    public void route(Tensor ids, Tensor weights, Stream stream) {
        Arguments.TOP_K.set(route.arguments(), ids, weights);
        route.arguments().putInt(Arguments.BATCH, (int) ids.size(0));
        launch(route, HostRoute.COUNT_TOKENS, Frame.SEND, stream);
        launch(route, HostRoute.SUM_CHUNKS, Frame.SEND, stream);
        if (scheme.anyFar()) {
            launch(route, HostRoute.EXPORT_MANIFEST, Frame.COMPLETE, stream);
            manifests.enqueue(0, scheme.staging().manifestBytes(), stream);
            launch(route, HostRoute.RELAY_MANIFESTS, Frame.COMPLETE, stream);
        }
        launch(route, HostRoute.PLAN_ROWS, Frame.COMPLETE, stream);
        launch(route, HostRoute.FILE_VISITS, Frame.COMPLETE, stream);
    }

    /** Says where the next dispatch puts the ids and weights of its rows. With no weights it writes neither. */
    public void labelInto(@Nullable Tensor ids, @Nullable Tensor weights) {
        Arguments.LABELS.set(dispatch.kernel().arguments(), ids, weights);
    }

    public void dispatch(Tensor tokens, Tensor received, boolean split, Stream stream) {
        dispatch.kernel()
                .arguments()
                .putLong(Arguments.INPUT, tokens.address())
                .putLong(Arguments.OUTPUT, received.address())
                .putInt(Arguments.BATCH, (int) tokens.size(0))
                .putInt(Arguments.ROWS, (int) received.size(0))
                .putLong(Frame.NOTE, strategy.dispatchNote(windows.placeOf(tokens), split))
                .putLong(Arguments.OFFER, strategy.offer(windows.placeOf(received)));
        start(dispatch, split, stream);
    }

    /** The operation is {@code COMBINE}, or {@code COMBINE_BACKWARD}, which never applies the weights. */
    public void combine(Operation operation, Tensor expertRows, Tensor output, boolean split, Stream stream) {
        boolean weighted =
                operation == Operation.COMBINE && scheme.geometry().handle().weightsInCombine();
        combine.kernel()
                .arguments()
                .putInt(Frame.OPERATION, operation.onHandle(handle))
                .putLong(Arguments.INPUT, expertRows.address())
                .putLong(Arguments.OUTPUT, output.address())
                .putInt(Arguments.BATCH, (int) output.size(0))
                .putInt(Arguments.ROWS, (int) expertRows.size(0))
                .putInt(Arguments.WEIGHTED, weighted ? 1 : 0)
                .putLong(Frame.NOTE, strategy.combineNote(windows.placeOf(expertRows), split));
        start(combine, split, stream);
    }

    /** Says what the next backward combine brings home after its rows. */
    public void returnGradients(Tensor ofRows, Tensor ofTokens) {
        gradients
                .arguments()
                .putLong(Arguments.INPUT, ofRows.address())
                .putLong(Arguments.OUTPUT, ofTokens.address())
                .putInt(Arguments.BATCH, (int) ofTokens.size(0));
    }

    public void complete(Operation operation, Stream stream) {
        (operation == Operation.DISPATCH ? dispatch : combine).complete(stream);
    }

    /** Follows a backward combine. */
    public void bringGradientsHome(Stream stream) {
        launch(gradients, HostGradients.TO_AGENTS, Frame.SEND, stream);
        if (scheme.anyFar()) {
            launch(gradients, HostGradients.TO_SOURCES, Frame.COMPLETE, stream);
            Geometry geometry = scheme.geometry();
            combine.crossing().enqueue(0, (long) geometry.maxTokens() * geometry.topK() * Float.BYTES, stream);
        }
        launch(gradients, HostGradients.COLLECT, Frame.COMPLETE, stream);
    }

    private static void start(Pipeline pipeline, boolean split, Stream stream) {
        if (split) {
            pipeline.send(stream);
        } else {
            pipeline.run(stream);
        }
    }

    private void launch(Kernel kernel, int stage, int phases, Stream stream) {
        kernel.arguments().putInt(Arguments.FROM_TICK, stage).putInt(Frame.PHASES, phases);
        kernel.launch(strategy.blocks(), stream);
    }
}
