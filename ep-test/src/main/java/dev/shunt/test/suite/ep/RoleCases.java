package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.Transfer;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

/** Ranks that only send, and ranks that only host experts. */
public record RoleCases(Algorithm algorithm) {
    private static final int RANKS = 6;
    private static final long EMPTY_STAGING_BYTES = 256;
    // Rank 3 does both, and rank 5 neither.
    private static final Set<Integer> SENDERS = Set.of(1, 3, 4);
    private static final int[] HOSTS = {0, 2, 3};

    public List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (Transfer transfer : List.of(Transfer.AUTO, Transfer.PULL)) {
            cases.add(new Case(
                    "roles/transfer=" + transfer,
                    RANKS,
                    communicator -> steps(communicator, config().transfer(transfer))));
        }
        if (algorithm == Algorithm.LOW_LATENCY) {
            cases.add(
                    new Case("roles/withMasking", RANKS, communicator -> steps(communicator, config().masking(true))));
        }
        cases.add(NetworkCases.onNodes(
                "roles/acrossNodes", new int[] {0, 1, 0, 0, 1, 1}, communicator -> steps(communicator, config())));
        cases.add(new Case("roles/eachRankPaysForItsOwnPart", 4, this::memory));
        return cases;
    }

    private EpConfig.Builder config() {
        int[] table = IntStream.range(0, 32)
                .map(expert -> HOSTS[expert % HOSTS.length])
                .toArray();
        return Fixtures.small(algorithm).senders(SENDERS).placement(Placement.ofTable(RANKS, table));
    }

    private static void steps(Communicator communicator, EpConfig.Builder config) {
        Fixtures.inEveryMode(communicator, config, (fixture, step) -> {
            step.run(fixture.randomBatch(1, new int[] {0, 16, 0, 16, 16, 0}));
            Batch batch = Batch.generate(2, new int[] {0, 3, 0, 0, 14, 0}, Routers.messy(32, 8));
            step.run(batch);
            if (step.received().algorithm() == Algorithm.HIGH_THROUGHPUT) {
                step.runBackward(batch);
            }
            if (step.received().layout() == Layout.EXPERT_MAJOR) {
                step.sibling(step.usage().with(Extras.NONE.withWeights(Extras.WeightsAt.COMBINE)))
                        .run(batch);
            }
        });
    }

    private void memory(Communicator communicator) {
        int[] table = IntStream.range(0, 32).map(expert -> 2 + expert / 16).toArray();
        EpConfig.Builder config = Fixtures.small(algorithm).placement(Placement.ofTable(4, table));
        boolean sends = communicator.rank() < 2;
        HandleConfig byToken = HandleConfig.of(Fixtures.layoutsOf(algorithm).get(1));
        try (GroupFixture all = new GroupFixture(communicator, config.build());
                GroupFixture apart = new GroupFixture(
                        communicator, config.senders(Set.of(0, 1)).build())) {
            Step usual = all.newStep(byToken, Usage.PLAIN);
            Step step = apart.newStep(byToken, Usage.PLAIN);
            try (Received half = step.handle().allocateReceived()) {
                Expect.equal(
                        half.tokens().bytes(),
                        sends ? 0 : usual.received().tokens().bytes() / 2,
                        "the received bytes");
            }
            long signals = SignalLayout.bytesFor(4);
            Topology topology = CommunicatorImpl.of(communicator).topology();
            boolean forwards = algorithm == Algorithm.HIGH_THROUGHPUT && topology.multiNode();
            boolean nodeHasNoSender = topology.isInternode(0) && topology.isInternode(1);
            long whole = all.group().stagingBytes() - signals;
            Expect.equal(
                    apart.group().stagingBytes() - signals,
                    forwards ? whole : nodeHasNoSender ? EMPTY_STAGING_BYTES : whole / 2,
                    "the staging");
            step.load(apart.randomBatch(1, new int[] {16, 16, 0, 0}));
            usual.load(all.randomBatch(1, 16));
            if (!sends) {
                refused(() -> step.handle().route(usual.ids(), apart.stream()), "got 16 tokens", "senders are [0, 1]");
            }
            step.enqueue(apart.stream());
            step.check();
            refused(
                    () -> EpGroup.create(
                            communicator, config.senders(Set.of(0, 4)).build()),
                    "senders are [0, 4]",
                    "0 to 3");
        }
    }
}
