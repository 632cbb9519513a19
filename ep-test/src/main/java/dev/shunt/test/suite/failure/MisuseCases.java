package dev.shunt.test.suite.failure;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.chunked;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.ep.RowCounts;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Overflow;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Backward;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Mistakes with high throughput. Each ends in a message, and none in a hang or a stray write. */
public final class MisuseCases {
    private static final Duration SHORT = Duration.ofMillis(1200);

    private MisuseCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("refusal/wrongTensorsLeaveThePeersAbleToFinish", 2, MisuseCases::wrongTensors),
                new Case("refusal/optionsOfAnotherLayoutOrAlgorithm", 2, MisuseCases::wrongOptions),
                new Case("refusal/callsOutOfOrder", 2, MisuseCases::outOfOrder),
                new Case(
                        "fault/idOutOfRangeIsSkippedAndReportedByItsSender",
                        3,
                        ranks -> FaultCases.badIds(ranks, chunked())),
                FaultCases.thenUsable("fault/rankNeverCallsRoute", MisuseCases::missingRoute),
                FaultCases.thenUsable("fault/rankNeverCompletes", MisuseCases::missingComplete),
                FaultCases.thenUsable("fault/oneRankGoesBackward", MisuseCases::outOfStep),
                new Case("fault/graphIsReplayedOnRoutingThatItsTensorsDoNotFit", 1, MisuseCases::misfit));
    }

    private static void wrongTensors(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            EpHandle handle = step.handle();
            Stream stream = fixture.stream();
            step.load(fixture.randomBatch(1, 16));
            step.route(stream);
            if (communicator.rank() == 0) {
                Tensor rows = step.received().tokens();
                Tensor weights = step.received().weights();
                long needed = step.receivedRows();
                Received exact = Received.packed(rows.slice(0, needed), weights.slice(0, needed));
                refused(() -> handle.dispatch(step.tokens(), exact, stream), "the handle's capacity is 256");
                handle.receivedRows(stream);
                refused(
                        () -> handle.combine(rows.slice(1, needed), step.output(), stream),
                        needed + " were routed here");
                refused(
                        () -> handle.dispatch(step.tokens(), Received.packed(rows, weights.slice(0, 9)), stream),
                        "FP32[256]");
                refused(
                        () -> handle.dispatch(step.tokens(), Received.expertMajor(rows, weights), stream),
                        "Received.packed");
                refused(() -> handle.dispatch(step.tokens(), Received.flat(rows, weights, weights), stream), "FLAT");
                refused(() -> handle.dispatchBackward(rows.slice(0, 16), rows, stream), "overlap");
                Received nested = Received.packed(rows, Tensor.wrap(rows.address(), DType.FP32, 256));
                refused(() -> handle.dispatch(step.tokens(), nested, stream), "received weights and received tokens");
                Gradients ofRows = new Gradients(rows, weights);
                Tensor inOutput = Tensor.wrap(step.output().address(), DType.FP32, 16, 8);
                refused(
                        () -> handle.combineBackward(ofRows, new Gradients(step.output(), inOutput), stream),
                        "ofTokens.rows and ofTokens.weights");
                refused(
                        () -> handle.combineBackward(ofRows, new Gradients(step.output(), weights), stream),
                        "FP32[16, 8]");
            }
            step.move(stream);
            step.check();
        }
    }

    private static void wrongOptions(Communicator communicator) {
        HandleConfig flat = HandleConfig.of(Layout.FLAT);
        HandleConfig grouped = HandleConfig.of(Layout.EXPERT_MAJOR);
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            EpGroup group = fixture.group();
            refused(() -> group.newHandle(Layout.RANK_MAJOR), "use FLAT");
            refused(() -> group.newHandle(flat.withAlignment(8)), "for the EXPERT_MAJOR layout");
            refused(() -> group.newHandle(flat.withWeightsInCombine()), "for the EXPERT_MAJOR layout");
            refused(
                    () -> group.newHandle(flat.withCapacity(9 + communicator.rank(), Overflow.DROP)),
                    "disagree on capacity");
        }
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.small().build())) {
            refused(() -> fixture.group().newHandle(flat), "use RANK_MAJOR");
            refused(() -> fixture.group().newHandle(grouped.withCapacity(9, Overflow.DROP)), "are for high throughput");
            Expect.refusal(
                    IllegalStateException.class, fixture.group().newHandle(grouped)::counts, "is for high throughput");
        }
        EpConfig.Builder either = communicator.rank() == 0 ? chunked() : Fixtures.small();
        refused(() -> EpGroup.create(communicator, either.build()), "disagree on algorithm");
    }

    private static void outOfOrder(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            Step step = fixture.newStep(Layout.FLAT, Usage.PLAIN);
            Step other = fixture.newStep(Layout.FLAT, Usage.PLAIN);
            Stream stream = fixture.stream();
            List.of(step, other).forEach(either -> either.load(fixture.randomBatch(1, 16)));
            Expect.refusal(IllegalStateException.class, () -> step.combine(stream), "call route first");
            Expect.refusal(IllegalStateException.class, () -> step.handle().receivedRows(stream), "call route first");
            step.route(stream);
            step.handle().sendDispatch(step.tokens(), step.received(), stream);
            Expect.refusal(IllegalStateException.class, () -> other.route(stream), "a dispatch is pending");
            step.handle().complete(stream);
            step.combine(stream);
            step.check();
        }
    }

    private static void missingRoute(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().timeout(SHORT).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            step.enqueue(fixture.stream());
            step.checkErrors();
            RowCounts counts = step.handle().counts();
            if (communicator.rank() != 2) {
                fixture.capture(() -> IntStream.range(0, 122).forEach(layer -> step.enqueue(fixture.stream())))
                        .launch(fixture.stream());
                FaultCases.expectTimeout(fixture, step, "route waited 1200 ms for rank 2 (epoch 3, expected 4)");
                Expect.equal(fixture.readIntegers(counts.total()), List.of(0), "a failed route's total");
                Expect.that(
                        fixture.readIntegers(counts.expertCounts()).stream().allMatch(count -> count == 0),
                        "it counts no rows");
            }
            communicator.barrier();
        }
    }

    private static void missingComplete(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().timeout(SHORT).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            step.route(fixture.stream());
            if (communicator.rank() == 1) {
                step.handle().sendDispatch(step.tokens(), step.received(), fixture.stream());
            } else {
                step.dispatch(fixture.stream());
                Expect.refusal(
                        ShuntException.class, step::checkErrors, "dispatch waited 1200 ms for rank", " of epoch 2)");
            }
            communicator.barrier();
        }
    }

    private static void outOfStep(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().timeout(SHORT).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            Backward backward = step.backward();
            step.route(fixture.stream());
            Consumer<Stream> calls = communicator.rank() == 2 ? backward::enqueue : step::move;
            fixture.capture(() -> calls.accept(fixture.stream())).launch(fixture.stream());
            Expect.refusal(
                    ShuntException.class, step::checkErrors, "dispatch on handle 0", "dispatchBackward on handle 0");
            communicator.barrier();
        }
    }

    private static void misfit(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            Step few = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withExactRows(true));
            Step many = few.sibling(Usage.PLAIN);
            few.run(Batch.generate(1, new int[] {16}, Routers.messy(32, 8)));
            Graph graph = fixture.capture(() -> few.dispatch(fixture.stream()));
            many.run(fixture.randomBatch(2, 16));
            communicator.barrier();
            graph.launch(fixture.stream());
            Expect.refusal(ShuntException.class, few::checkErrors, "dispatch was replayed", "16 tokens and 128 rows");
        }
    }
}
