package dev.shunt.test.suite.elastic;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.balance.Rebalancer;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.serve.ToyServer;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.Set;
import java.util.function.UnaryOperator;

/** Moving experts' weights between steps. */
public final class MoveCases {
    private static final int RANKS = 4;
    private static final int EXPERTS = 32;
    // The least: two experts.
    private static final long SMALL_STAGING = 1;
    private static final HandleConfig HANDLE = HandleConfig.of(Layout.EXPERT_MAJOR);
    private static final Batch.Router SKEWED = Routers.zipf(EXPERTS, 8, 1.2);

    private MoveCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("move/swapsInPlaceWithRoomForTwoExperts", RANKS, ranks -> shuffle(ranks, 0, SMALL_STAGING)),
                NetworkCases.onNodes("move/replicasAcrossNodes", RANKS, 2, ranks -> shuffle(ranks, 9, 1 << 20)),
                new Case("move/measuredLoadIsBalanced", RANKS, MoveCases::balance),
                NetworkCases.onNodes(
                        "move/failureHalfwayLeavesAPlacementThatIsRight", RANKS, RANKS, MoveCases::failure),
                new Case("move/mistakesChangeNothing", RANKS, MoveCases::mistakes));
    }

    private static EpConfig.Builder config(int spareSlots) {
        return Fixtures.small()
                .counters(true)
                .placement(Placement.contiguous(RANKS, EXPERTS).withSpareSlots(spareSlots));
    }

    private static void shuffle(Communicator communicator, int spareSlots, long stagingBytes) {
        try (ToyServer server =
                new ToyServer(communicator, config(spareSlots).build(), HANDLE, Split.NONE, stagingBytes)) {
            for (int seed = 0; seed < 2; seed++) {
                Placement next = ReplicaCases.shuffled(server.group().placement(), seed);
                server.moveTo(next);
                Expect.equal(server.handle().placement(), next, "the placement");
                Expect.equal(server.step(SKEWED, seed), 0, "the missing terms");
            }
        }
    }

    private static void balance(Communicator communicator) {
        try (ToyServer server = new ToyServer(communicator, config(4).build(), HANDLE, Split.BOTH, 1 << 20);
                Stream stream = communicator.device().newStream()) {
            server.step(SKEWED, 1);
            List<Long> loads = server.rebalancer().loads(server.handle(), stream);
            Balancer balancer = server.rebalancer().balancer();
            Expect.equal(loads.stream().mapToLong(Long::longValue).sum(), RANKS * 16 * 8L, "the whole load");
            Expect.that(balancer.imbalance(server.handle().placement(), loads) > 1.1, "the load is uneven at first");

            server.rebalance(UnaryOperator.identity());

            Expect.that(balancer.imbalance(server.handle().placement(), loads) <= 1.02, "the load is even");
            Expect.equal(server.step(SKEWED, 2), 0, "the missing terms");
        }
    }

    /** Ranks 2 and 3 start with nothing, and one's loader fails, rounds after it has scribbled on its staging. */
    private static void failure(Communicator communicator) {
        Placement whole = Placement.contiguous(RANKS, EXPERTS);
        EpConfig config =
                config(0).masking(true).placement(whole.without(Set.of(2, 3))).build();
        try (ToyServer server = new ToyServer(communicator, config, HANDLE, Split.NONE, SMALL_STAGING)) {
            Rebalancer.Loader failing = (expert, slot, stream) -> {
                server.loader().load(expert == 29 ? 0 : expert, slot, stream);
                Expect.that(expert != 29, "the disk is there");
            };
            Expect.refusal(
                    RuntimeException.class,
                    () -> server.rebalancer().move(List.of(server.handle()), whole, server.weights(), failing),
                    "the disk is there");

            Expect.equal(
                    server.handle().placement().unplaced(),
                    List.of(20, 21, 22, 23, 28, 29, 30, 31),
                    "the unplaced experts");
            Expect.that(server.step(Routers.uniform(EXPERTS, 8), 1) > 0, "their terms are missing");
            server.moveTo(whole);
            Expect.equal(server.step(Routers.uniform(EXPERTS, 8), 2), 0, "the missing terms");
        }
    }

    private static void mistakes(Communicator communicator) {
        try (ToyServer server = new ToyServer(communicator, config(0).build(), HANDLE, Split.NONE, SMALL_STAGING)) {
            Placement next = ReplicaCases.shuffled(server.group().placement(), 1);
            List<EpHandle> handles = List.of(server.handle());
            Rebalancer rebalancer = server.rebalancer();
            List<Tensor> tooFew = List.of(server.weights().get(0).slice(0, 7));
            List<Tensor> differing = server.weights().subList(0, communicator.rank() == 2 ? 1 : 2);
            Expect.refusal(IllegalArgumentException.class, () -> rebalancer.move(handles, next, tooFew), "its 8 slots");
            Expect.refusal(
                    IllegalArgumentException.class,
                    () -> rebalancer.move(handles, next, differing),
                    "disagree on the bytes");
            Expect.refusal(
                    IllegalArgumentException.class,
                    () -> rebalancer.move(List.of(), next, server.weights()),
                    "one or more handles");
            Expect.equal(server.step(SKEWED, 1), 0, "the missing terms");
        }
    }
}
