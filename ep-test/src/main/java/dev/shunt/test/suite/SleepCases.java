package dev.shunt.test.suite;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.suite.reshard.ReshardFixtures;
import java.util.ArrayList;
import java.util.List;

/** Groups and resharders that give their memory back for a time. */
public final class SleepCases {
    private static final int[] TWO_NODES = {0, 1, 0};
    // So that staging spans several of a GPU's pages.
    private static final int MAX_TOKENS = 2048;

    private SleepCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (Algorithm algorithm : Algorithm.values()) {
            String name = algorithm == Algorithm.LOW_LATENCY ? "sleep/" : "ht/sleep/";
            cases.add(new Case(name + "graphsAndRoutingSurvive", 3, ranks -> survive(ranks, algorithm)));
            cases.add(NetworkCases.onNodes(name + "acrossNodes", TWO_NODES, ranks -> survive(ranks, algorithm)));
        }
        cases.addAll(List.of(
                new Case("sleep/receivedRowsKeepTheirAddresses", 2, SleepCases::receivedRows),
                new Case("sleep/mistakesAreRefusedAndCostNothing", 2, SleepCases::mistakes),
                new Case("sleep/resharderKeepsItsPlansAndGraphs", 4, SleepCases::resharder),
                NetworkCases.onNodes("sleep/resharderAcrossNodes", new int[] {0, 0, 1, 0}, SleepCases::resharder)));
        return cases;
    }

    private static void survive(Communicator communicator, Algorithm algorithm) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small(algorithm).maxTokens(MAX_TOKENS).experts(9).build())) {
            EpGroup group = fixture.group();
            Step step = fixture.newStep(Fixtures.layoutsOf(algorithm).get(1), Usage.PLAIN);
            for (int tokens : List.of(2, 40)) { // marked, and staged
                step.load(fixture.randomBatch(0, tokens));
                Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
                graph.launch(fixture.stream()); // still in flight
                long held = group.stagingBytes();
                group.sleep();
                step.checkCombine();
                Expect.equal(group.stagingBytes(), 0L, "the staging of a group that is asleep");
                group.wake();
                Expect.equal(group.stagingBytes(), held, "the staging once it is awake");

                for (int round = 1; round <= 2; round++) {
                    step.load(fixture.randomBatch(round, tokens));
                    graph.launch(fixture.stream());
                    step.check();
                }
            }

            step.load(fixture.randomBatch(3, 16));
            step.route(fixture.stream());
            nap(group);
            step.dispatch(fixture.stream());
            nap(group);
            step.checkDispatch();
            step.combine(fixture.stream());
            step.check();
        }
    }

    private static void receivedRows(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().maxTokens(128).build())) {
            Step step = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withWorkspace(), Usage.PLAIN);
            Received spare = fixture.group().newHandle(Layout.EXPERT_MAJOR).allocateReceived();
            step.run(fixture.randomBatch(1, 100));
            fixture.group().sleep();
            if (communicator.rank() == 0) {
                spare.close();
            }
            fixture.group().wake();
            step.run(fixture.randomBatch(2, 100));
            spare.close();
            fixture.group().sleep(); // and it is closed asleep
        }
    }

    private static void mistakes(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build());
                EpGroup other = EpGroup.create(communicator, small().build())) {
            EpGroup group = fixture.group();
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            Expect.refusal(
                    IllegalArgumentException.class,
                    (communicator.rank() == 0 ? group : other)::sleep,
                    "disagree on the group");

            step.route(fixture.stream());
            step.handle().sendDispatch(step.tokens(), step.received(), fixture.stream());
            Expect.refusal(IllegalStateException.class, group::sleep, "call complete first");
            step.handle().complete(fixture.stream());

            group.wake();
            group.sleep();
            group.sleep();
            for (Runnable call : List.<Runnable>of(
                    () -> step.route(fixture.stream()),
                    () -> graph.launch(fixture.stream()),
                    () -> group.newHandle(Layout.RANK_MAJOR),
                    step.handle()::allocateReceived,
                    group::checkErrors)) {
                Expect.refusal(IllegalStateException.class, call, "call wake first");
            }
            group.wake();
            step.run(fixture.randomBatch(2, 16));
        }
    }

    private static void resharder(Communicator communicator) {
        List<ReshardEntry> entries =
                List.of(ReshardFixtures.rowsToColumns(2, ReshardFixtures.bf16("w", 200, 192), DType.BF16));
        try (ReshardFixture fixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder =
                        Resharder.create(communicator, ReshardConfig.defaults().withBuckets(2, 4 << 20));
                ReshardPlan plan = fixture.plan(resharder).build();
                Graph graph = fixture.stream().capture(() -> plan.run(fixture.stream()))) {
            for (int seed = 0; seed < 2; seed++) {
                fixture.run(resharder, plan, seed);
                resharder.sleep();
                Expect.equal(resharder.stagingBytes(), 0L, "the staging of a resharder that is asleep");
                Expect.refusal(IllegalStateException.class, () -> plan.run(fixture.stream()), "call wake first");
                Expect.refusal(IllegalStateException.class, () -> graph.launch(fixture.stream()), "call wake first");
                resharder.wake();
                fixture.load(seed + 10L);
                graph.launch(fixture.stream());
                fixture.check(resharder, seed + 10L);
            }
        }
    }

    private static void nap(EpGroup group) {
        group.sleep();
        group.wake();
    }
}
