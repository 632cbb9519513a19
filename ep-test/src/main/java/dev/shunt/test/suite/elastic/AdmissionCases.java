package dev.shunt.test.suite.elastic;

import dev.shunt.comm.Communicator;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.serve.ToyServer;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.Set;

/** Elastic jobs. A rank's thread stands in for its processes, each of which has a communicator of its own. */
public record AdmissionCases(Algorithm algorithm) {
    private static final int EXPERTS = 32;
    private static final Batch.Router ROUTER = Routers.zipf(EXPERTS, 8, 1.2);

    public List<Case> all() {
        return List.of(
                new Case("elastic/eachRankIsReplacedInTurn", 3, ranks -> replaceEach(ranks, 3)),
                new Case("elastic/eachRankIsReplacedAcrossNodes", 4, ranks -> replaceEach(ranks, 2)),
                new Case("elastic/growsByANodeAndShrinksAgain", 4, this::growAndShrink),
                new Case("elastic/replacementThatDiffersIsTurnedAway", 3, this::misfit));
    }

    /**
     * Any rank has room for all the experts. Few SMs, since a rank that is alone cannot know that it shares its GPU.
     */
    private ToyServer serverOn(Communicator communicator, int maxTokens) {
        Placement first =
                Placement.contiguous(communicator.size(), EXPERTS).withSpareSlots((communicator.size() - 1) * EXPERTS);
        EpConfig config = Fixtures.small(algorithm)
                .maxTokens(maxTokens)
                .maxSms(4)
                .masking(true)
                .counters(true)
                .placement(first)
                .build();
        return new ToyServer(
                communicator, config, Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR), Split.NONE, 1 << 20);
    }

    /** Calls admit until that many are active, and then gives each expert two replicas. */
    private static void awaitRanks(Communicator communicator, ToyServer server, int count) {
        do {
            communicator.admit();
        } while (server.group().activeRanks().size() != count);
        server.rebalance(balancer -> balancer.withLeastReplicas(2));
        Expect.equal(server.step(ROUTER, count), 0, "the missing terms");
    }

    private void replaceEach(Communicator world, int ranksPerNode) {
        Communicator.Builder builder = ElasticJobs.builder(world, ranksPerNode);
        try (Cleanup process = new Cleanup()) {
            Communicator communicator = process.add(builder.connect(), Communicator::close);
            ToyServer server = process.add(serverOn(communicator, 16), ToyServer::close);
            awaitRanks(communicator, server, world.size());
            // The last to go is itself a replacement.
            for (int turn = 0; turn <= world.size(); turn++) {
                int victim = turn % world.size();
                world.barrier();
                if (world.rank() == victim) {
                    process.close();
                } else {
                    server.step(ROUTER, 1); // in which it is masked
                    Expect.equal(server.step(ROUTER, 2), 0, "the missing terms, before any call has been made");
                    Expect.refusal(ShuntException.class, communicator::barrier, "rank " + victim, "call admit");
                }
                world.barrier();
                if (world.rank() == victim) {
                    communicator = process.add(builder.connect(), Communicator::close);
                    server = process.add(serverOn(communicator, 16), ToyServer::close);
                    Expect.equal(server.group().activeRanks(), Set.of(victim), "the active ranks of one that is alone");
                }
                awaitRanks(communicator, server, world.size());
            }
            world.barrier();
        }
    }

    private void growAndShrink(Communicator world) {
        Communicator.Builder builder = ElasticJobs.builder(world, 2).elastic(2);
        try (Communicator communicator = builder.connect();
                ToyServer server = serverOn(communicator, 16)) {
            if (world.rank() < 2) {
                awaitRanks(communicator, server, 2);
            }
            world.barrier();
            awaitRanks(communicator, server, 4);

            server.rebalance(balancer -> balancer.withRanks(Set.of(1, 2)));
            if (world.rank() == 0 || world.rank() == 3) {
                communicator.close();
            } else {
                while (server.group().activeRanks().size() > 2) {
                    communicator.admit();
                }
                Expect.equal(server.step(ROUTER, 1), 0, "the missing terms");
            }
            world.barrier();
        }
    }

    private void misfit(Communicator world) {
        try (Communicator communicator =
                        ElasticJobs.builder(world, 3).elastic(2).connect();
                ToyServer server = serverOn(communicator, world.rank() == 2 ? 8 : 16)) {
            if (world.rank() == 2) {
                Expect.refusal(IllegalArgumentException.class, communicator::admit, "disagree on maxTokens");
            } else {
                Expect.refusal(IllegalArgumentException.class, () -> Resharder.create(communicator), "use split");
                Expect.refusal(
                        IllegalArgumentException.class,
                        () -> EpGroup.create(communicator, Fixtures.small().build()),
                        "masking(true)");
                while (!communicator.admit()) {
                    server.step(ROUTER, 1);
                }
                awaitRanks(communicator, server, 2);
            }
            world.barrier();
        }
    }
}
