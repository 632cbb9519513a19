package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.inEveryMode;
import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;

/** Steps that are captured once and replayed on new inputs. */
public final class GraphCases {
    private static final int STEPS = 1000;

    private GraphCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("graph/replaysOnNewInputs", 3, ranks -> replay(ranks, small())),
                new Case("graph/survivesALargerHandle", 4, GraphCases::largerHandle),
                new Case("graph/holdsTwoLanesOnTwoStreams", 2, 2, GraphCases::twoStreams),
                new Case("graph/thousandStepsInMixedOrderWithDelayedRanks", 4, GraphCases::mixedOrder));
    }

    static void replay(Communicator communicator, EpConfig.Builder config) {
        inEveryMode(communicator, config, (fixture, step) -> {
            step.load(fixture.randomBatch(0, 16));
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            for (int round = 1; round <= 3; round++) {
                step.load(Batch.generate(round, Batch.evenly(communicator.size(), 16), Routers.messy(32, 8)));
                graph.launch(fixture.stream());
                step.check();
            }
        });
    }

    private static void largerHandle(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().maxTokens(64).build())) {
            Step decode = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withMaxTokens(4), Usage.PLAIN);
            decode.load(fixture.randomBatch(0, 4));
            Graph graph = fixture.capture(() -> decode.enqueue(fixture.stream()));
            long before = fixture.group().stagingBytes();

            graph.launch(fixture.stream()); // still in flight when the lane grows
            Step prefill = fixture.newStep(Layout.RANK_MAJOR, Usage.PLAIN);
            decode.check();
            Expect.that(fixture.group().stagingBytes() > before, "the larger handle added staging");

            for (int round = 1; round <= 5; round++) {
                decode.load(fixture.randomBatch(round, 4));
                prefill.load(fixture.randomBatch(-round, 64));
                graph.launch(fixture.stream());
                prefill.enqueue(fixture.stream());
                graph.launch(fixture.stream());
                decode.check();
                prefill.check();
            }
        }
    }

    private static void twoStreams(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {

            Step first = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withSplit(Split.DISPATCH));
            Step second = fixture.newStep(
                    HandleConfig.of(Layout.RANK_MAJOR).withLane(1), Usage.PLAIN.withWindows(Windows.ALL));
            replaySideBySide(fixture, first, second);
        }
    }

    static void replaySideBySide(GroupFixture fixture, Step first, Step second) {
        Stream side = fixture.newStream();
        first.load(fixture.randomBatch(0, 16));
        second.load(fixture.randomBatch(0, 9));
        Graph graph = fixture.capture(() -> {
            side.waitFor(fixture.stream());
            first.enqueue(fixture.stream());
            second.enqueue(side);
            fixture.stream().waitFor(side);
        });
        for (int round = 1; round <= 10; round++) {
            first.load(fixture.randomBatch(round, 16));
            second.load(fixture.randomBatch(-round, 9));
            graph.launch(fixture.stream());
            first.check();
            second.check();
        }
    }

    // Each of the four kinds of step has its own buffers, so a burst of them runs with no synchronizing in between.
    private static void mixedOrder(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().experts(12).hidden(37).maxTokens(4).build())) {
            Step eager = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            List<Step> steps = new ArrayList<>(List.of(eager));
            List<Runnable> launches = new ArrayList<>(List.of(() -> eager.enqueue(fixture.stream())));
            int[] sizes = {3, 1, 2, 4};
            for (int kind = 1; kind < sizes.length; kind++) {
                Step step = eager.sibling(Usage.PLAIN
                        .withWindows(kind == 2 ? Windows.ALL : Windows.NONE)
                        .withSplit(kind == 3 ? Split.BOTH : Split.NONE));
                step.load(fixture.randomBatch(0, sizes[kind]));
                Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
                steps.add(step);
                launches.add(() -> graph.launch(fixture.stream()));
            }

            Random order = new Random(1);
            Random delay = new Random(2L + communicator.rank());
            List<Integer> kinds = new ArrayList<>(List.of(0, 1, 2, 3));
            for (int done = 0; done < STEPS; done += kinds.size()) {
                Collections.shuffle(kinds, order);
                for (int kind : kinds) {
                    steps.get(kind).load(fixture.randomBatch(done + (long) kind, sizes[kind]));
                }
                for (int kind : kinds) {
                    Fixtures.sleepMicros(delay.nextInt(4) == 0 ? delay.nextInt(500) : 0);
                    launches.get(kind).run();
                }
                steps.forEach(Step::check);
            }
        }
    }
}
