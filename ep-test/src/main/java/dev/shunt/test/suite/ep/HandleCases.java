package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.sleepMicros;
import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/** Several handles, lanes and groups at once, and who may touch which memory when. */
public final class HandleCases {
    private HandleCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("handles/takeTurnsOnOneLane", 4, HandleCases::takeTurns),
                new Case("handles/overlapOnTwoStreams", 4, 2, HandleCases::overlap),
                new Case("handles/splitSendsInterleaveOnTwoLanes", 4, HandleCases::interleave),
                new Case("handles/inputsAreFreeAfterASend", 3, HandleCases::inputsAreFree),
                new Case("handles/zeroCopyOutputIsHeldUntilASlowReaderIsDone", 3, HandleCases::slowReader),
                new Case("handles/ranksMayDifferInHowTheyCall", 4, HandleCases::mixedUsage),
                new Case("handles/twoGroupsShareACommunicator", 3, HandleCases::twoGroups),
                new Case("handles/allocatedBuffersMakeAWholeStep", 3, HandleCases::allocatedBuffers),
                new Case("staging/isLazyAndSharedByALanesHandles", 3, HandleCases::lazyStaging),
                new Case("staging/fixedBudgetFitsExactlyWhatTheQuerySays", 3, HandleCases::fixedStaging));
    }

    private static void takeTurns(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            List<Step> steps = List.of(
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withMaxTokens(5), Usage.PLAIN),
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL)));
            for (int round = 0; round < 10; round++) {
                for (int i = 0; i < steps.size(); i++) {
                    steps.get(i).load(fixture.randomBatch(10L * round + i, i == 1 ? 5 : 16));
                }
                // As in training: every layer goes out before any comes back.
                for (Step step : steps) {
                    step.route(fixture.stream());
                    step.dispatch(fixture.stream());
                }
                for (int i = steps.size() - 1; i >= 0; i--) {
                    steps.get(i).combine(fixture.stream());
                }
                steps.forEach(Step::check);
            }
        }
    }

    private static void overlap(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().hidden(7168).build())) {
            Stream side = fixture.newStream();
            Step first = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Step second = fixture.newStep(
                    HandleConfig.of(Layout.RANK_MAJOR).withLane(1), Usage.PLAIN.withWindows(Windows.ALL));
            for (int round = 0; round < 3; round++) {
                first.load(fixture.randomBatch(2L * round, 16));
                second.load(fixture.randomBatch(2L * round + 1, 11));
                for (int repeat = 0; repeat < 5; repeat++) {
                    // On a GPU, ranks that start on different lanes finish only if both lanes fit on it together.
                    if (communicator.device().isCuda() && communicator.rank() % 2 == 1) {
                        second.enqueue(side);
                        sleepMicros(200);
                        first.enqueue(fixture.stream());
                    } else {
                        first.enqueue(fixture.stream());
                        sleepMicros(200);
                        second.enqueue(side);
                    }
                }
                fixture.stream().waitFor(side);
                first.check();
                second.check();
            }
        }
    }

    private static void interleave(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            List<Step> steps = List.of(
                    fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN),
                    fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withLane(1), Usage.PLAIN));
            for (int round = 0; round < 10; round++) {
                steps.get(0).load(fixture.randomBatch(2L * round, 16));
                steps.get(1).load(fixture.randomBatch(2L * round + 1, 7));
                for (Step step : steps) {
                    step.route(stream);
                    step.handle().sendDispatch(step.tokens(), step.received(), stream);
                }
                for (Step step : steps) {
                    step.handle().complete(stream);
                    step.handle().sendCombine(step.expertOutput(), step.output(), stream);
                }
                steps.forEach(step -> step.handle().complete(stream));
                steps.forEach(Step::check);
            }
        }
    }

    private static void inputsAreFree(Communicator communicator) {
        for (Transfer transfer : List.of(Transfer.PUSH, Transfer.PULL)) {
            Fixtures.inEveryMode(communicator, small().transfer(transfer), (fixture, step) -> {
                step.load(fixture.randomBatch(1, 16));
                step.route(fixture.stream());
                step.handle().sendDispatch(step.tokens(), step.received(), fixture.stream());
                List.of(step.ids(), step.weights(), step.tokens()).forEach(step::scribbleOn);
                step.handle().complete(fixture.stream());
                step.handle().sendCombine(step.expertOutput(), step.output(), fixture.stream());
                step.scribbleOn(step.expertOutput());
                step.handle().complete(fixture.stream());
                step.check();
            });
        }
    }

    private static void slowReader(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.LOW_LATENCY)) {
                Step step = fixture.newStep(layout, Usage.PLAIN.withWindows(Windows.ALL));
                step.load(fixture.randomBatch(1, 16));
                step.route(fixture.stream());
                step.dispatch(fixture.stream());
                if (communicator.rank() == 1) {
                    step.handle().sendCombine(step.expertOutput(), step.output(), fixture.stream());
                    sleepMicros(100_000);
                    step.handle().complete(fixture.stream());
                } else {
                    step.combine(fixture.stream());
                }
                step.scribbleOn(step.expertOutput());
                step.check();
            }
        }
    }

    private static void mixedUsage(Communicator communicator) {
        int rank = communicator.rank();
        Usage usage = new Usage(
                rank < 2 ? DType.INT32 : DType.INT64,
                List.of(Split.values()).get(rank),
                rank != 1 ? Usage.Windows.ALL : Usage.Windows.NONE,
                rank == 0,
                false,
                rank == 2,
                ScaleLayout.ROW_MAJOR,
                Extras.NONE);
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().maxSms(1 + 2 * rank).build())) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.LOW_LATENCY)) {
                Step step = fixture.newStep(layout, usage);
                for (int round = 0; round < 4; round++) {
                    step.run(fixture.randomBatch(round, 16 - round));
                }
            }
        }
    }

    private static void twoGroups(Communicator communicator) {
        try (GroupFixture one = new GroupFixture(communicator, small().build());
                GroupFixture other = new GroupFixture(
                        communicator, small().experts(9).hidden(37).build())) {
            Step first = one.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL));
            Step second = other.newStep(Layout.RANK_MAJOR, Usage.PLAIN.withWindows(Windows.ALL));
            for (int round = 0; round < 3; round++) {
                first.run(one.randomBatch(round, 16));
                second.run(other.randomBatch(round, 16));
            }
        }
    }

    // With the identity as every expert, and one route of weight 1, a token comes back unchanged.
    private static void allocatedBuffers(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Batch batch = Batch.generate(1, Batch.evenly(3, 16), Routers.uniform(32, 8))
                    .map(token -> new Token(0, onlyFirst(token.ids()), new float[] {1, 0, 0, 0, 0, 0, 0, 0}));
            for (Layout layout : Fixtures.layoutsOf(Algorithm.LOW_LATENCY)) {
                Step step = fixture.newStep(layout, Usage.PLAIN);
                step.load(batch);
                ByteBuffer sent = ByteBuffer.allocate((int) step.tokens().bytes());
                for (int i = 0; i < sent.capacity(); i++) {
                    sent.put(i, (byte) (1 + (i * 7 + communicator.rank()) % 113));
                }
                step.tokens().copyFrom(sent, fixture.stream());
                try (Received in = step.handle().allocateReceived();
                        Tensor results = step.handle().allocateExpertOutput()) {
                    Expect.that(Arrays.equals(results.shape(), in.tokens().shape()), "both have one shape");
                    step.route(fixture.stream());
                    step.handle().dispatch(step.tokens(), in, fixture.stream());
                    step.handle().combine(in.tokens(), step.output(), fixture.stream());
                    ByteBuffer home = ByteBuffer.allocate(sent.capacity());
                    step.output().copyTo(home, fixture.stream());
                    Expect.that(home.equals(sent), "every token came back unchanged");
                }
            }
        }
    }

    private static long[] onlyFirst(long[] ids) {
        Arrays.fill(ids, 1, ids.length, -1);
        return ids;
    }

    private static void lazyStaging(Communicator communicator) {
        EpConfig config = small().build();
        HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR);
        long lane = EpGroup.stagingBytesFor(config, communicator.size(), handle) / config.lanes();
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Expect.equal(fixture.group().stagingBytes(), 0L, "staging before the first handle");
            for (int layer = 0; layer < 5; layer++) {
                Step step = fixture.newStep(handle, Usage.PLAIN);
                step.run(fixture.randomBatch(layer, 16));
                if (layer % 2 == 0) {
                    step.handle().close();
                }
                Expect.equal(fixture.group().stagingBytes(), lane, "staging with one lane in use");
            }
            fixture.newStep(handle.withLane(1), Usage.PLAIN).run(fixture.randomBatch(9, 16));
            Expect.equal(fixture.group().stagingBytes(), 2 * lane, "staging with two lanes in use");
        }
    }

    private static void fixedStaging(Communicator communicator) {
        HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR);
        long needed = EpGroup.stagingBytesFor(small().build(), communicator.size(), handle);
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().stagingBudget(needed).build())) {
            Expect.equal(fixture.group().stagingBytes(), needed, "staging before the first handle");
            fixture.newStep(handle, Usage.PLAIN).run(fixture.randomBatch(1, 16));
            fixture.newStep(handle.withLane(1), Usage.PLAIN.withSplit(Split.BOTH))
                    .run(fixture.randomBatch(2, 16));
            Expect.equal(fixture.group().stagingBytes(), needed, "staging after two handles");
        }
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().stagingBudget(needed - 1).build())) {
            refused(() -> fixture.group().newHandle(handle), needed + " bytes");
            fixture.newStep(handle.withMaxTokens(15), Usage.PLAIN).run(fixture.randomBatch(3, 15));
        }
    }
}
