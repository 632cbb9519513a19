package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.comm.NetworkCases.onNodes;
import static dev.shunt.test.suite.common.Fixtures.chunked;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.Stream;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.traffic.LinkTraffic;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** High throughput across nodes, where a forwarder carries each token for its node. */
public final class NodeCases {
    private static final int[] UNEQUAL = {0, 1, 1, 1, 1, 2, 2};
    private static final int[] SCATTERED = {0, 1, 2, 1, 0, 0, 2};
    private static final int[] TWO_OF_TWO = {0, 0, 1, 1};

    private NodeCases() {}

    public static List<Case> all() {
        return List.of(
                onNodes(
                        "nodes/fiveOfTwoRanksWithTopEight",
                        nodesOf(5, 2),
                        ranks -> bothWays(ranks, chunked().experts(40))),
                onNodes(
                        "nodes/nineWithTopEight",
                        nodesOf(9, 1),
                        ranks -> bothWays(ranks, chunked().experts(36))),
                onNodes(
                        "nodes/seventeenWithTopEight",
                        nodesOf(17, 1),
                        ranks -> bothWays(ranks, chunked().experts(34))),
                onNodes("nodes/withUnequalNumbersOfRanks", UNEQUAL, BackwardCases::messy),
                onNodes("nodes/whoseRanksAreNotConsecutive", SCATTERED, BackwardCases::messy),
                onNodes(
                        "nodes/withAForwarderThatHasNoExperts",
                        UNEQUAL,
                        ranks -> bothWays(ranks, chunked().experts(4))),
                onNodes(
                        "nodes/transfer=PUSH",
                        SCATTERED,
                        ranks -> bothWays(ranks, chunked().transfer(Transfer.PUSH))),
                onNodes(
                        "nodes/transfer=PULL",
                        SCATTERED,
                        ranks -> bothWays(ranks, chunked().transfer(Transfer.PULL))),
                onNodes("nodes/ranksMayDifferInHowTheyCall", TWO_OF_TWO, PipelineCases::mixedUsage),
                onNodes("nodes/graphReplaysOnNewRouting", TWO_OF_TWO, PipelineCases::replay),
                onNodes("nodes/manyStepsWithDelayedRanks", new int[] {0, 1, 0}, PipelineCases::delayed),
                onNodes("nodes/dropRowsPastTheCapacity", TWO_OF_TWO, PackingCases::mostDropped),
                onNodes("nodes/budgetFitsExactlyWhatTheQuerySays", new int[] {0, 1, 1}, PackingCases::budget),
                onNodes(
                        "nodes/gradientsAgreeWithFiniteDifferences",
                        new int[] {0, 1, 0},
                        BackwardCases::finiteDifferences),
                onNodes("nodes/aTokenCrossesOnceANode", nodesOf(2, 4), NodeCases::crossings));
    }

    private static int[] nodesOf(int nodes, int ranksPerNode) {
        return IntStream.range(0, nodes * ranksPerNode)
                .map(rank -> rank / ranksPerNode)
                .toArray();
    }

    private static void bothWays(Communicator communicator, EpConfig.Builder config) {
        try (GroupFixture fixture = new GroupFixture(communicator, config.build())) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.HIGH_THROUGHPUT)) {
                Step step = fixture.newStep(Fixtures.fullest(Algorithm.HIGH_THROUGHPUT, layout), Usage.PLAIN);
                Batch batch = fixture.randomBatch(1, 16);
                step.run(batch);
                step.runBackward(batch);
            }
        }
    }

    // What the proxies have really sent is held against the ideal, and against what ep_bench reports.
    private static void crossings(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, chunked().hidden(2880).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            Batch batch = fixture.randomBatch(1, 16);
            LinkTraffic traffic = step.trafficOf(batch);
            long crossing = batch.of(communicator.rank()).stream()
                    .filter(token -> Arrays.stream(token.ids()).anyMatch(id -> id / 16 != communicator.rank() / 4))
                    .count();
            long ideal = sum(communicator, crossing * 2880 * 2);
            step.load(batch);
            expectSent(fixture, step, step::route, traffic.route());
            for (long sent : List.of(
                    expectSent(fixture, step, step::dispatch, traffic.dispatch(RowPath.PUSH)),
                    expectSent(fixture, step, step::combine, traffic.combine(RowPath.STAGED)))) {
                Expect.that(sent >= ideal && sent <= 1.03 * ideal, sent + " bytes are within 3% of " + ideal);
            }
            step.check();
        }
    }

    private static long expectSent(GroupFixture fixture, Step step, Consumer<Stream> call, LinkTraffic.Bytes counted) {
        Ring ring = ((AbstractHandle) step.handle()).binding().signals().ring();
        long before = ring.sentBytes();
        call.accept(fixture.stream());
        fixture.stream().synchronize();
        long sent = sum(fixture.communicator(), ring.sentBytes() - before);
        Expect.equal(sent, sum(fixture.communicator(), counted.network()), "what crossed the network");
        return sent;
    }

    private static long sum(Communicator communicator, long value) {
        byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(value).array();
        return CommunicatorImpl.of(communicator).collectives().gather("the case", () -> own).stream()
                .mapToLong(bytes -> ByteBuffer.wrap(bytes).getLong())
                .sum();
    }
}
