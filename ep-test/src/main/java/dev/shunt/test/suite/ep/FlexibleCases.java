package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.CombineInput;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.handle.LowLatencyHandle;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** Calls that take what an engine has: late weights, strides, addends, and handles of their own shapes. */
public record FlexibleCases(Algorithm algorithm) {
    private static final Usage IN_WINDOWS = Usage.PLAIN.withWindows(Usage.Windows.ALL);
    private static final Extras LATE = Extras.NONE.withWeights(Extras.WeightsAt.COMBINE);
    private static final Extras EVERYTHING =
            LATE.withEpilogue(true, 2).withSkippedColumns(8).withOutputs(Set.of(Extras.Output.ROW_EXPERTS));

    public List<Case> all() {
        List<Case> cases = new ArrayList<>(List.of(
                new Case("flexible/weightsComeAtCombine/ranks=1", 1, this::lateWeights),
                new Case("flexible/weightsComeAtCombine/ranks=4", 4, this::lateWeights),
                NetworkCases.onNodes(
                        "flexible/weightsComeAtCombine/acrossNodes", new int[] {0, 0, 1, 2, 1}, this::lateWeights),
                new Case("flexible/sendOfWeightsWaitsForNoOne", 3, this::sendWaitsForNoOne),
                new Case(
                        "flexible/fp32OutputAndAddends",
                        3,
                        communicator -> epilogues(communicator, small(), CombineFormat.PLAIN)),
                new Case(
                        "flexible/fp32OutputAndAddends/hidden=37",
                        3,
                        communicator -> epilogues(communicator, small().hidden(37), CombineFormat.PLAIN)),
                new Case(
                        "flexible/fp32OutputAndAddends/FP16",
                        3,
                        communicator -> epilogues(communicator, small().dtype(DType.FP16), CombineFormat.PLAIN)),
                new Case(
                        "flexible/fp32OutputAndAddends/compressed",
                        3,
                        communicator -> epilogues(communicator, small().hidden(37), CombineFormat.NVFP4)),
                NetworkCases.onNodes(
                        "flexible/fp32OutputAndAddends/acrossNodes",
                        new int[] {0, 1, 1},
                        communicator -> epilogues(communicator, small(), CombineFormat.PLAIN)),
                new Case("flexible/tokensHaveARowStride", 3, this::strides),
                NetworkCases.onNodes("flexible/tokensHaveARowStride/acrossNodes", new int[] {0, 1, 1}, this::strides),
                new Case("flexible/anyOutputMayBeLeftOut", 2, this::outputs),
                new Case("flexible/handlesOfOneGroupDifferInShape", 3, this::shapes),
                NetworkCases.onNodes(
                        "flexible/handlesOfOneGroupDifferInShape/acrossNodes", new int[] {0, 1, 1}, this::shapes),
                new Case("flexible/graphReadsEachReplaysWeightsAndAddends", 3, this::graph),
                new Case("flexible/mistakesAreRefusedAndTheStepGoesOn", 2, this::refusals)));
        if (algorithm == Algorithm.LOW_LATENCY) {
            cases.add(new Case("flexible/weightsComeAtCombine/withMasking", 3, this::masked));
            cases.add(new Case("flexible/weightsComeAtCombine/rowsMayLeaveWithTheSend", 3, this::rowsInSend));
        }
        return cases;
    }

    private void lateWeights(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            for (boolean applied : List.of(true, false)) {
                Step step = fixture.newStep(
                        HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(applied), Usage.PLAIN.with(LATE));
                Batch batch = messy(fixture, 1, 16);
                step.run(batch);
                step.sibling(IN_WINDOWS.with(LATE)).run(messy(fixture, 2, 16));
                step.sibling(Usage.PLAIN.withSplit(Split.BOTH).with(LATE)).run(messy(fixture, 3, 3));
                // They win over those of route, for that call alone.
                step.sibling(Usage.PLAIN.with(LATE.withWeights(Extras.WeightsAt.BOTH)))
                        .run(batch);
                step.sibling(Usage.PLAIN).runOnKeptRouting(batch);
            }
        }
    }

    private void rowsInSend(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR), Usage.PLAIN);
            ((LowLatencyHandle) step.handle()).sendRowsWithWeights();
            for (int tokens : new int[] {3, 16}) {
                step.load(messy(fixture, tokens, tokens));
                step.handle().route(step.ids(), fixture.stream());
                step.dispatch(fixture.stream());
                step.handle().sendCombine(step.expertOutput(), step.weights(), step.output(), fixture.stream());
                step.scribbleOn(step.expertOutput());
                step.handle().complete(fixture.stream());
                step.checkCombine();
            }
        }
    }

    private void sendWaitsForNoOne(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR), Usage.PLAIN);
            step.load(messy(fixture, 1, 16));
            step.handle().route(step.ids(), fixture.stream());
            step.dispatch(fixture.stream());
            for (int rank = 0; rank < communicator.size(); rank++) {
                if (rank == communicator.rank()) {
                    step.handle().sendCombine(step.expertOutput(), step.weights(), step.output(), fixture.stream());
                    step.scribbleOn(step.weights());
                    fixture.stream().synchronize();
                }
                communicator.barrier();
            }
            step.handle().complete(fixture.stream());
            step.checkErrors();
            step.checkCombine();
        }
    }

    private void masked(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().masking(true).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.with(EVERYTHING));
            step.run(messy(fixture, 1, 16));
            communicator.barrier();
            if (communicator.rank() != 1) {
                fixture.group().setActiveRanks(Set.of(0, 2));
                step.runWithout(messy(fixture, 2, 16), Set.of(1));
            }
            communicator.barrier();
        }
    }

    private void epilogues(Communicator communicator, EpConfig.Builder config, CombineFormat format) {
        Fixtures.forEachLayout(
                communicator, config, handle -> handle.withQuantizedCombine(format), Usage.PLAIN, (fixture, step) -> {
                    List<Usage> usages = List.of(
                            Usage.PLAIN,
                            IN_WINDOWS,
                            Usage.PLAIN.withSplit(Split.COMBINE),
                            Usage.PLAIN.withMisalignment(true));
                    for (int round = 0; round < 6; round++) {
                        // Over the rounds, each rank has every kind of output with every number of addends.
                        int kind = round + communicator.rank();
                        Usage usage = usages.get(round % usages.size())
                                .with(Extras.NONE.withEpilogue(kind % 2 == 0, kind % 3));
                        Batch batch = messy(fixture, round, round == 4 ? 3 : 16);
                        step.sibling(usage).run(round == 5 ? batch.map(Token::withExtremeOutputs) : batch);
                    }
                });
    }

    private void strides(Communicator communicator) {
        Fixtures.forEachLayout(communicator, small(), UnaryOperator.identity(), Usage.PLAIN, (fixture, step) -> {
            for (int skipped : new int[] {1, 4, 24}) {
                Extras extras = Extras.NONE.withSkippedColumns(communicator.rank() == 1 ? 0 : skipped);
                Batch batch = messy(fixture, skipped, skipped == 4 ? 3 : 16);
                step.sibling(Usage.PLAIN.withWindows(Usage.Windows.INPUTS).with(extras))
                        .run(batch);
                Step split = step.sibling(Usage.PLAIN.withSplit(Split.BOTH).with(extras));
                split.run(batch);
                if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                    split.runBackward(batch);
                }
            }
        });
    }

    private void outputs(Communicator communicator) {
        EpConfig.Builder config = small().expertIds(ExpertIds.GLOBAL);
        Fixtures.forEachLayout(
                communicator, config, handle -> handle.withWeightsInCombine(false), Usage.PLAIN, (fixture, step) -> {
                    Extras unweighted = Extras.NONE.withWeights(Extras.WeightsAt.NEITHER);
                    step.sibling(Usage.PLAIN.with(unweighted)).run(messy(fixture, 0, 16));
                    step.sibling(Usage.PLAIN.with(unweighted.withOutputs(Set.of())))
                            .run(messy(fixture, 1, 16));
                    for (Extras.Output only : Extras.Output.values()) {
                        step.sibling(Usage.PLAIN.with(Extras.NONE.withOutputs(Set.of(only))))
                                .run(messy(fixture, 2, 16));
                    }
                });
    }

    // They take turns on one lane, whose buffers each lays out in its own way.
    private void shapes(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().experts(96).topK(64).hidden(656).build())) {
            HandleConfig grouped = Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR);
            List<HandleConfig> handles = List.of(
                    grouped.withTopK(8).withHidden(328),
                    HandleConfig.of(Fixtures.layoutsOf(algorithm).get(1))
                            .withTopK(8)
                            .withHidden(328)
                            .withDtype(DType.FP32),
                    grouped.withHidden(328));
            List<Step> steps = handles.stream()
                    .map(handle -> fixture.newStep(
                            handle, Usage.PLAIN.with(handle.topK().isEmpty() ? EVERYTHING : Extras.NONE)))
                    .toList();
            for (int turn = 0; turn < 2 * handles.size(); turn++) {
                Batch.Router router = Routers.messy(
                        96, handles.get(turn % handles.size()).topK().orElse(64));
                steps.get(turn % handles.size())
                        .run(Batch.generate(turn, new int[] {turn % 2 == 0 ? 16 : 2, 3, 5}, router));
            }
        }
    }

    private void graph(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            for (Split split : List.of(Split.NONE, Split.BOTH)) {
                Step step = fixture.newStep(
                        Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR),
                        Usage.PLAIN.withSplit(split).with(EVERYTHING));
                step.load(messy(fixture, 0, 16));
                Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
                for (int seed = 1; seed <= 3; seed++) {
                    step.load(messy(fixture, seed, 16));
                    graph.launch(fixture.stream());
                    step.check();
                }
            }
        }
    }

    private void refusals(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            HandleConfig config = Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR);
            EpGroup group = fixture.group();
            refused(() -> group.newHandle(config.withTopK(9)), "topK=9", "topK=8");
            refused(() -> group.newHandle(config.withDtype(DType.FP32)), "1312 bytes", "656");
            refused(() -> group.newHandle(config.withHidden(100 + communicator.rank())), "the handle's hidden");
            refused(() -> group.newHandle(config.withHidden(37).withQuantizedDispatch(Recipe.nvfp4(1))), "pairs", "37");
            Step step = fixture.newStep(config, Usage.PLAIN);
            Step byToken = fixture.newStep(Fixtures.layoutsOf(algorithm).get(1), Usage.PLAIN);
            Stream stream = fixture.stream();
            List.of(step, byToken).forEach(either -> either.load(fixture.randomBatch(1, 16)));
            byToken.enqueue(stream);
            refused(
                    () -> byToken.handle().combine(byToken.expertOutput(), step.weights(), step.output(), stream),
                    "give them to route");
            EpHandle handle = step.handle();
            handle.route(step.ids(), stream);
            step.dispatch(stream);
            Tensor rows = step.expertOutput();
            Tensor output = step.output();
            Expect.refusal(IllegalStateException.class, () -> step.combine(stream), "route was given none");
            refused(() -> handle.combine(rows, step.weights().slice(0, 15), output, stream), "weights of 15 rows");
            refused(() -> handle.combine(rows, step.ids(), output, stream), "weights to be FP32[16, 8]");
            CombineInput input = CombineInput.of(rows).withWeights(step.weights());
            Tensor shifted = Tensor.wrap(output.address() + 2, DType.BF16, 16, 328);
            refused(() -> handle.combine(input.plus(shifted), output, stream), "an addend", "overlap");
            refused(() -> handle.combine(input.plus(step.weights()), output, stream), "an addend to be FP32[16, 328]");
            refused(() -> input.plus(output).plus(output).plus(output), "at most 2 addends");
            Tensor strided = Tensor.wrap(rows.address(), DType.BF16, 16, 400).sliceColumns(0, 328);
            refused(() -> handle.combine(input, strided, stream), "only the tokens of a dispatch may have a stride");
            handle.combine(input, output, stream);
            step.checkErrors();
            step.checkCombine();
        }
    }

    private static Batch messy(GroupFixture fixture, long seed, int tokens) {
        int[] counts = IntStream.range(0, fixture.communicator().size())
                .map(rank -> Math.max(0, tokens - 2 * rank))
                .toArray();
        return Batch.generate(seed, counts, Routers.messy(32, 8));
    }

    private EpConfig.Builder small() {
        return Fixtures.small(algorithm);
    }
}
