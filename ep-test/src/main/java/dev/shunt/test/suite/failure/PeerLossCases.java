package dev.shunt.test.suite.failure;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;

/** Peers that go away. Every deadline here is an hour, so a case that waited one out would never end. */
public final class PeerLossCases {
    private static final Duration HOUR = Duration.ofHours(1);

    private PeerLossCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("loss/peerAborts", 3, ranks -> apart(ranks, PeerLossCases::peerAborts)),
                new Case("loss/peerAbortsAndIsMasked", 3, ranks -> apart(ranks, PeerLossCases::peerIsMasked)),
                NetworkCases.onNodes(
                        "loss/rankBehindAForwarderIsNamed",
                        4,
                        2,
                        ranks -> apart(ranks, PeerLossCases::behindAForwarder)),
                new Case("loss/interruptionEndsAWait", 2, ranks -> apart(ranks, PeerLossCases::interruption)));
    }

    /** On a communicator that the case may ruin. */
    private static void apart(Communicator communicator, BiConsumer<Communicator, Runnable> body) {
        try (Communicator doomed = communicator.split(0, 0)) {
            body.accept(doomed, communicator::barrier);
        }
    }

    private static void peerAborts(Communicator communicator, Runnable barrier) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.small().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            barrier.run();
            if (communicator.rank() == 1) {
                communicator.abort();
            } else {
                graph.launch(fixture.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "aborted", "rank 1 was aborted");
            }
            barrier.run();
        }
    }

    private static void peerIsMasked(Communicator communicator, Runnable barrier) {
        CommunicatorImpl comm = CommunicatorImpl.of(communicator);
        EpConfig config = Fixtures.small().masking(true).timeout(HOUR).build();
        if (comm.topology().multiNode() && !networkOf(comm).isOneSided()) {
            refused(() -> EpGroup.create(comm, config), "over NCCL");
            return;
        }
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            barrier.run();
            if (communicator.rank() == 0) {
                communicator.abort();
            } else {
                step.runWithout(fixture.randomBatch(2, 16), Set.of(0));
                step.runWithout(fixture.randomBatch(3, 16), Set.of(0));
            }
            barrier.run();
        }
    }

    private static Network networkOf(CommunicatorImpl comm) {
        comm.barrier();
        return comm.network("the case");
    }

    /** Rank 2 sends its rows through rank 0, and so may wait only for ranks that are waiting for rank 1. */
    private static void behindAForwarder(Communicator communicator, Runnable barrier) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.chunked().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            step.route(fixture.stream());
            Graph graph = fixture.capture(() -> step.move(fixture.stream()));
            step.checkErrors();
            barrier.run();
            if (communicator.rank() == 1) {
                communicator.abort();
            } else {
                graph.launch(fixture.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "because rank 1 was aborted");
            }
            barrier.run();
        }
    }

    private static void interruption(Communicator communicator, Runnable barrier) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.small().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            barrier.run();
            if (communicator.rank() == 0) {
                CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS).execute(Thread.currentThread()::interrupt);
                graph.launch(fixture.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "interrupted");
                Expect.that(Thread.interrupted(), "the thread is still marked as interrupted");
                communicator.abort();
                fixture.stream().synchronize();
            }
            barrier.run();
        }
    }
}
