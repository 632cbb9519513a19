package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.suite.failure.FaultCases;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.UnaryOperator;

/** Low latency's ways of moving rows, which each rank chooses for itself in each call. */
public final class PathCases {
    private static final List<Layout> LAYOUTS = Fixtures.layoutsOf(Algorithm.LOW_LATENCY);
    private static final int ROUNDS = 24;

    private PathCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>(List.of(
                new Case("path/followsTheBatchAndNotMaxTokens", 3, PathCases::followsTheBatch),
                new Case("path/smallBatchAfterLargeOneSeesNoStaleRoutes", 4, PathCases::staleRoutes),
                new Case("path/handlesOfOtherShapesShareTheMarkedBuffer", 3, PathCases::sharedBuffer),
                new Case("path/batchTooLargeToCountAtOnceBesideDirectOnes", 3, PathCases::manyChunks),
                FaultCases.thenUsable("path/combineReplayedForAnotherBatchIsReported", PathCases::otherBatch)));
        Map<String, UnaryOperator<HandleConfig>> formats = new TreeMap<>(Map.of(
                "plain", handle -> handle,
                "fp8", handle -> handle.withQuantizedDispatch(Recipe.fp8(1, 128)),
                "mxfp8", handle -> handle.withQuantizedDispatch(Recipe.mxfp8()),
                "forwarded", handle -> handle.withForwardedDispatch(new Forwarding(DType.E4M3, DType.E8M0, 11))));
        formats.forEach((name, format) -> {
            cases.add(new Case("path/everyMixtureOfRanks/" + name, 5, ranks -> mixtures(ranks, format)));
            cases.add(new Case(
                    "path/everyMixtureOfRanks/workspace/" + name,
                    4,
                    ranks -> mixtures(ranks, handle -> format.apply(handle).withWorkspace())));
        });
        return cases;
    }

    private static void followsTheBatch(Communicator communicator) {
        Topology topology = CommunicatorImpl.of(communicator).topology();
        boolean marks = !topology.multiNode() && topology.readsWell();
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().maxTokens(256).build())) {
            Step step = fixture.newStep(Layout.RANK_MAJOR, Usage.PLAIN.withWindows(Windows.EXPERTS_SIDE));
            AbstractHandle handle = (AbstractHandle) step.handle();
            for (int tokens : new int[] {1, 40, 0, 3}) {
                step.run(fixture.randomBatch(tokens, tokens));
                for (Operation operation : List.of(Operation.DISPATCH, Operation.COMBINE)) {
                    boolean marked = handle.pathOf(operation) == RowPath.MARKED;
                    Expect.equal(marked, marks && tokens < 40, "whether " + operation + " marked " + tokens + " rows");
                }
            }
        }
    }

    private static void staleRoutes(Communicator communicator) {
        Fixtures.inEveryMode(communicator, small(), (fixture, step) -> {
            for (int tokens : new int[] {16, 1, 2, 16, 0, 12, 13, 1}) {
                step.run(Batch.generate(tokens, Batch.evenly(4, tokens), Routers.messy(32, 8)));
            }
        });
    }

    // Dispatch alone shifts which half each operation gets. Any word that is not put back then shows in a later row.
    private static void sharedBuffer(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().hidden(384).build())) {
            HandleConfig plain = HandleConfig.of(Layout.RANK_MAJOR);
            List<Step> steps = List.of(
                    fixture.newStep(plain, Usage.PLAIN),
                    fixture.newStep(plain.withQuantizedDispatch(Recipe.mxfp8()), Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withMaxTokens(5), Usage.PLAIN));
            for (int round = 0; round < ROUNDS; round++) {
                Step step = steps.get(round % steps.size());
                step.run(fixture.randomBatch(round, 5));
                if (round % 2 == 0) {
                    step.dispatch(fixture.stream());
                    step.check();
                }
            }
        }
    }

    private static void manyChunks(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().experts(2600).hidden(1).maxTokens(70).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL));
            step.run(fixture.randomBatch(1, new int[] {70, 20, 32}));
            step.run(fixture.randomBatch(2, new int[] {20, 70, 0}));
        }
    }

    private static void otherBatch(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.run(fixture.randomBatch(1, 16));
            Graph combine = fixture.capture(() -> step.combine(fixture.stream()));
            step.run(fixture.randomBatch(2, 2));
            communicator.barrier();
            combine.launch(fixture.stream());
            Expect.refusal(ShuntException.class, step::checkErrors, "replayed for 16 tokens", "dispatch was of 2");
            communicator.barrier();
        }
    }

    /** In each round, every rank draws its own batch size and way of calling. */
    private static void mixtures(Communicator communicator, UnaryOperator<HandleConfig> format) {
        EpConfig config = small().hidden(1152)
                .maxTokens(20)
                .maxSms(2 + 3 * communicator.rank())
                .build();
        SplittableRandom own = new SplittableRandom(communicator.rank());
        SplittableRandom shared = new SplittableRandom(-1);
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            for (Layout layout : LAYOUTS) {
                Step first = fixture.newStep(format.apply(HandleConfig.of(layout)), Usage.PLAIN);
                for (int round = 0; round < ROUNDS; round++) {
                    Usage usage = Usage.PLAIN
                            .withWindows(
                                    own.nextBoolean() ? Windows.ALL : Fixtures.pick(own, List.of(Windows.values())))
                            .withSplit(own.nextBoolean() ? Split.NONE : Fixtures.pick(own, List.of(Split.values())))
                            .withMisalignment(own.nextInt(5) == 0)
                            .withScales(Fixtures.pick(own, ScaleMatrix.UNTILED));
                    int[] counts = shared.ints(communicator.size(), 0, 21).toArray();
                    Batch batch = Batch.generate(round, counts, Routers.messy(32, 8));
                    first.sibling(usage).run(round % 4 == 0 ? batch.map(Token::withExtremeOutputs) : batch);
                }
            }
        }
    }
}
