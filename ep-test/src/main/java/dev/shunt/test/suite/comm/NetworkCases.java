package dev.shunt.test.suite.comm;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Transports;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Settings;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.RingFlood;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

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

    private static void largeRows(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().hidden(7168).maxTokens(200).build())) {
            fixture.newStep(Layout.RANK_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, new int[] {200, 3}));
        }
    }
}
