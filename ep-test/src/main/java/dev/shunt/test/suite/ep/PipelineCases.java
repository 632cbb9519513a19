package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.chunked;
import static dev.shunt.test.suite.common.Fixtures.inEveryMode;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.Random;
import java.util.function.Consumer;

/** Chunks on their way through staging, while ranks drift apart. */
public final class PipelineCases {
    private PipelineCases() {}

    public static List<Case> all() {
        return List.of(
                Fixtures.fullBatch("chunks/oneHoldsTheWholeBatch", 3, chunked().chunkTokens(16)),
                Fixtures.fullBatch("chunks/asManyAsSlots", 3, chunked().chunkTokens(4)),
                Fixtures.fullBatch(
                        "chunks/ofOneToken", 4, chunked().chunkTokens(1).maxTokens(50)),
                Fixtures.fullBatch(
                        "chunks/ofManyTiles",
                        2,
                        chunked().chunkTokens(150).maxTokens(700).maxSms(2)),
                Fixtures.fullBatch(
                        "chunks/ofTheDefaultSize",
                        3,
                        EpConfig.highThroughput()
                                .experts(32)
                                .topK(8)
                                .hidden(328)
                                .maxTokens(1100)),
                Fixtures.fullBatch(
                        "chunks/moreThanABlockHasWorkers",
                        2,
                        chunked().chunkTokens(1).maxTokens(500)),
                new Case("chunks/ranksMayDifferInHowTheyCall", 4, PipelineCases::mixedUsage),
                new Case("chunks/scaledRowsGoDirectBesideRanksThatStage", 3, PipelineCases::scaledDirect),
                new Case("chunks/ranksMayDifferInSms", 3, PipelineCases::mixedGrids),
                new Case("chunks/splitSendsInterleaveOnTwoLanes", 3, PipelineCases::interleave),
                new Case("graph/replaysOnNewRouting", 3, PipelineCases::replay),
                new Case("graph/holdsTwoLanesOnTwoStreams", 2, 2, PipelineCases::twoStreams),
                new Case("graph/sharesACommunicatorWithLowLatency", 3, PipelineCases::bothAlgorithms),
                new Case("graph/manyStepsWithDelayedRanks", 4, PipelineCases::delayed));
    }

    static void mixedUsage(Communicator communicator) {
        List<Usage> usages = List.of(
                Usage.PLAIN,
                Usage.PLAIN.withWindows(Usage.Windows.ALL),
                Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE),
                Usage.PLAIN.withWindows(Usage.Windows.ALL).withSplit(Split.BOTH));
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.HIGH_THROUGHPUT)) {
                for (int stride = 1; stride <= 3; stride++) {
                    Step step =
                            fixture.newStep(layout, usages.get((stride * communicator.rank() + 1 + stride / 2) % 4));
                    Batch batch = fixture.randomBatch(stride, 16);
                    step.run(batch);
                    step.runBackward(batch);
                }
            }
        }
    }

    // Where all go direct, a round is many chunks; these are enough to use every slot again.
    private static void scaledDirect(Communicator communicator) {
        Usage direct = Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE);
        List<Usage> usagesOfRankOne = List.of(
                direct.withScales(ScaleLayout.COLUMN_MAJOR),
                Usage.PLAIN,
                Usage.PLAIN.withWindows(Usage.Windows.INPUTS),
                direct.withSplit(Split.BOTH));
        List<HandleConfig> handles = List.of(
                HandleConfig.of(Layout.EXPERT_MAJOR).withQuantizedDispatch(Recipe.fp8(1, 128)),
                HandleConfig.of(Layout.FLAT).withForwardedDispatch(new Forwarding(DType.E4M3, DType.E8M0, 11)));
        for (Transfer transfer : List.of(Transfer.AUTO, Transfer.PUSH)) {
            EpConfig config =
                    chunked().chunkTokens(1).maxTokens(128).transfer(transfer).build();
            try (GroupFixture fixture = new GroupFixture(communicator, config)) {
                for (HandleConfig handle : handles) {
                    Step step = fixture.newStep(handle, direct);
                    step.run(fixture.randomBatch(1, 128));
                    boolean flat = handle == handles.get(1);
                    Expect.equal(
                            ((AbstractHandle) step.handle()).pathOf(Operation.DISPATCH) == RowPath.DIRECT,
                            flat || CommunicatorImpl.of(communicator).topology().oneDevice(),
                            "whether the rows went direct");
                    for (Usage usage : usagesOfRankOne) {
                        step.sibling(communicator.rank() == 1 ? usage : direct)
                                .run(fixture.randomBatch(2, new int[] {9, 16, 3}));
                    }
                }
            }
        }
    }

    private static void mixedGrids(Communicator communicator) {
        inEveryMode(
                communicator,
                chunked().maxSms(1 + 3 * communicator.rank()),
                (fixture, step) -> step.run(fixture.randomBatch(1, 16)));
    }

    private static void interleave(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            Stream stream = fixture.stream();
            List<Step> steps = List.of(
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.FLAT).withLane(1), Usage.PLAIN));
            steps.forEach(step -> step.load(fixture.randomBatch(steps.indexOf(step), 16)));
            steps.forEach(step -> step.route(stream));
            steps.forEach(step -> step.handle().sendDispatch(step.tokens(), step.received(), stream));
            for (Step step : steps) {
                step.handle().complete(stream);
                step.handle().sendCombine(step.expertOutput(), step.output(), stream);
            }
            steps.forEach(step -> step.handle().complete(stream));
            steps.forEach(Step::check);
        }
    }

    static void replay(Communicator communicator) {
        GraphCases.replay(communicator, chunked());
    }

    private static void twoStreams(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            Step first = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withSplit(Split.DISPATCH));
            Step second = fixture.newStep(
                    HandleConfig.of(Layout.FLAT).withLane(1), Usage.PLAIN.withWindows(Usage.Windows.ALL));
            GraphCases.replaySideBySide(fixture, first, second);
        }
    }

    private static void bothAlgorithms(Communicator communicator) {
        try (GroupFixture prefill = new GroupFixture(communicator, chunked().build());
                GroupFixture decode =
                        new GroupFixture(communicator, Fixtures.small().build())) {
            List<Step> steps = List.of(
                    prefill.newStep(Layout.FLAT, Usage.PLAIN), decode.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN));
            steps.forEach(step -> step.load(prefill.randomBatch(1, 16)));
            prefill.capture(() -> steps.forEach(step -> step.enqueue(prefill.stream())))
                    .launch(prefill.stream());
            steps.forEach(Step::check);
        }
    }

    // Handles of different sizes lay staging out differently, and take turns on it with no synchronizing in between.
    static void delayed(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().hidden(37).build())) {
            List<Step> steps = List.of(
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.FLAT).withMaxTokens(7), Usage.PLAIN.withSplit(Split.BOTH)),
                    fixture.newStep(Layout.FLAT, Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE)));
            Random sizes = new Random(1);
            Random delay = new Random(2L + communicator.rank());
            for (int burst = 0; burst < 40; burst++) {
                for (Step step : steps) {
                    int[] counts = sizes.ints(communicator.size(), 0, step == steps.get(1) ? 8 : 17)
                            .toArray();
                    step.load(fixture.randomBatch(sizes.nextLong(), counts));
                }
                for (Step step : steps) {
                    for (Consumer<Stream> call :
                            List.<Consumer<Stream>>of(step::route, step::dispatch, step::combine)) {
                        Fixtures.sleepMicros(delay.nextInt(4) == 0 ? delay.nextInt(500) : 0);
                        call.accept(fixture.stream());
                    }
                }
                steps.forEach(Step::check);
            }
        }
    }
}
