package dev.shunt.test.suite.comm;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Transports;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.RingFlood;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Internode peers, whatever the job's own nodes are. Each case makes its communicator as an embedding server would. */
public final class NetworkCases {
    private NetworkCases() {}

    public static List<Case> all() {
        return List.of(
                onNodes(
                        "network/fullRingHoldsAKernelBackAndLosesNothing",
                        2,
                        1,
                        internode -> RingFlood.check(CommunicatorImpl.of(internode))),
                onNodes(
                        "network/fortyExpertsOnTwoNodesOfFour",
                        8,
                        4,
                        internode -> fullBatch(internode, small().experts(40))),
                onNodes("network/nineNodesWithTopEight", 9, 1, internode -> fullBatch(internode, small().experts(36))),
                onNodes("network/anOperationIsOneCommandForEachPeer", 4, 2, NetworkCases::commands),
                onNodes(
                        "network/everyTokenGoesToOneRankAgainAndAgain",
                        new int[] {0, 1, 1, 0, 2},
                        NetworkCases::worstRouting),
                onNodes("network/rowsLargerThanAnyOneMessage", 2, 1, NetworkCases::largeRows));
    }

    public static Case onNodes(String name, int ranks, int ranksPerNode, Consumer<Communicator> body) {
        return onNodes(
                name, IntStream.range(0, ranks).map(rank -> rank / ranksPerNode).toArray(), body);
    }

    public static Case onNodes(String name, int[] nodeOfRank, Consumer<Communicator> body) {
        int ranks = nodeOfRank.length;
        return new Case(name, ranks, communicator -> {
            // NCCL has no ring, and refuses ranks that share a GPU.
            boolean verbs = Transports.obstacle("verbs", Backend.of(communicator.device()), Settings.ofEnvironment())
                    .isEmpty();
            try (Communicator internode = Communicator.builder()
                    .rank(communicator.rank(), ranks)
                    .device(communicator.device())
                    .node("node " + nodeOfRank[communicator.rank()])
                    .variable("SHUNT_TRANSPORT", verbs ? "verbs" : "tcp")
                    .connect(message ->
                            CommunicatorImpl.of(communicator).collectives().gather("the case", () -> message))) {
                body.accept(internode);
                internode.barrier();
            }
        });
    }

    private static void fullBatch(Communicator communicator, EpConfig.Builder config) {
        Fixtures.inEveryMode(communicator, config, (fixture, step) -> step.run(fixture.randomBatch(1, 16)));
    }

    // What the proxies have really sent is also held against what ep_bench reports.
    private static void commands(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Ring ring = ((AbstractHandle) step.handle()).binding().signals().ring();
            Batch batch = fixture.randomBatch(1, 16);
            step.load(batch);
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
            fixture.stream().synchronize();
            Expect.equal(ring.sentCommands(), 2L, "the commands of a dispatch with two internode peers");
            Expect.equal(
                    ring.sentBytes(),
                    step.trafficOf(batch).dispatch(RowPath.PUSH).network(),
                    "its bytes");
            step.combine(fixture.stream());
            step.check();
            Expect.equal(ring.sentCommands(), 4L, "those of the whole step");
        }
    }

    // Buffers swap roles in every operation, whatever its kind and handle; here they are full, and ranks drift apart.
    private static void worstRouting(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().experts(40).build())) {
            Step full = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Step brief = fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withMaxTokens(5), Usage.PLAIN);
            for (int round = 0; round < 10; round++) {
                long first = round % 5 * 8L;
                full.load(Batch.generate(
                        round, Batch.evenly(5, 16), (rank, token, random) -> LongStream.range(first, first + 8)
                                .toArray()));
                brief.load(fixture.randomBatch(round, 5));
                for (Step step : List.of(full, brief)) {
                    step.route(fixture.stream());
                    Fixtures.sleepMicros(communicator.rank() == round % 3 ? 300 : 0);
                    step.dispatch(fixture.stream());
                }
                brief.dispatch(fixture.stream());
                List.of(full, full, brief).forEach(step -> step.combine(fixture.stream()));
                List.of(full, brief).forEach(Step::check);
            }
        }
    }

    private static void largeRows(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().hidden(7168).maxTokens(200).build())) {
            fixture.newStep(Layout.RANK_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, new int[] {200, 3}));
        }
    }
}
