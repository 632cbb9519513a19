package dev.shunt.test.suite;

import static dev.shunt.test.harness.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.far.Network;
import dev.shunt.comm.internal.far.ProxyNetwork;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.harness.Expect;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Step;
import dev.shunt.test.harness.Usage;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;

/** Peers that go away. Every deadline here is an hour, so a case that waited one out would never end. */
final class LossCases {
    private static final Duration HOUR = Duration.ofHours(1);

    private LossCases() {}

    static List<Case> all() {
        return List.of(
                new Case("loss/peerAborts", 3, ranks -> apart(ranks, LossCases::peerAborts)),
                new Case("loss/peerAbortsAndIsMasked", 3, ranks -> apart(ranks, LossCases::peerIsMasked)),
                NetworkCases.onNodes(
                        "loss/rankBehindAForwarderIsNamed", 4, 2, ranks -> apart(ranks, LossCases::behindAForwarder)),
                new Case("loss/interruptionEndsAWait", 2, ranks -> apart(ranks, LossCases::interruption)));
    }

    /** On a communicator that the case may ruin. */
    private static void apart(Communicator communicator, BiConsumer<Communicator, Runnable> body) {
        try (Communicator doomed = communicator.split(0, 0)) {
            body.accept(doomed, communicator::barrier);
        }
    }

    private static void peerAborts(Communicator communicator, Runnable barrier) {
        try (Rig rig = new Rig(communicator, Fixtures.small().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(rig, Usage.PLAIN);
            Graph graph = rig.capture(() -> step.enqueue(rig.stream()));
            barrier.run();
            if (communicator.rank() == 1) {
                communicator.abort();
            } else {
                graph.launch(rig.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "aborted", "rank 1 was aborted");
            }
            barrier.run();
        }
    }

    private static void peerIsMasked(Communicator communicator, Runnable barrier) {
        Team team = Team.of(communicator);
        EpConfig config = Fixtures.small().masking(true).timeout(HOUR).build();
        if (team.topology().anyFar() && !(networkOf(team) instanceof ProxyNetwork)) {
            refused(() -> EpGroup.create(team, config), "over NCCL");
            return;
        }
        try (Rig rig = new Rig(communicator, config)) {
            Step step = FaultCases.loadedStep(rig, Usage.PLAIN);
            barrier.run();
            if (communicator.rank() == 0) {
                communicator.abort();
            } else {
                step.runWithout(rig.randomBatch(2, 16), Set.of(0));
                step.runWithout(rig.randomBatch(3, 16), Set.of(0));
            }
            barrier.run();
        }
    }

    private static Network networkOf(Team team) {
        team.barrier();
        return team.network("the case");
    }

    /** Rank 2 sends its rows through rank 0, and so may wait only for ranks that are waiting for rank 1. */
    private static void behindAForwarder(Communicator communicator, Runnable barrier) {
        try (Rig rig = new Rig(communicator, Fixtures.chunked().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(rig, Usage.PLAIN);
            step.route(rig.stream());
            Graph graph = rig.capture(() -> step.move(rig.stream()));
            step.checkErrors();
            barrier.run();
            if (communicator.rank() == 1) {
                communicator.abort();
            } else {
                graph.launch(rig.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "because rank 1 was aborted");
            }
            barrier.run();
        }
    }

    private static void interruption(Communicator communicator, Runnable barrier) {
        try (Rig rig = new Rig(communicator, Fixtures.small().timeout(HOUR).build())) {
            Step step = FaultCases.loadedStep(rig, Usage.PLAIN);
            Graph graph = rig.capture(() -> step.enqueue(rig.stream()));
            barrier.run();
            if (communicator.rank() == 0) {
                CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS).execute(Thread.currentThread()::interrupt);
                graph.launch(rig.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "interrupted");
                Expect.that(Thread.interrupted(), "the thread is still marked as interrupted");
                communicator.abort();
                rig.stream().synchronize();
            }
            barrier.run();
        }
    }
}
