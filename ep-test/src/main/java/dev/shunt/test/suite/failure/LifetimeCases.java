package dev.shunt.test.suite.failure;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.Soak;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.suite.reshard.ReshardFixtures;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;

/** Closing at the wrong time, and set-up that fails. */
public final class LifetimeCases {
    private static final Class<IllegalStateException> STATE = IllegalStateException.class;

    private LifetimeCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("lifetime/everythingClosesTwiceInAnyOrder", 2, LifetimeCases::anyOrder),
                new Case("lifetime/graphIsRefusedOnceItsMemoryIsClosed", 2, LifetimeCases::staleGraphs),
                new Case("lifetime/workInFlightOutlivesAClose", 3, LifetimeCases::inFlight),
                new Case("lifetime/whatWasSentOutlivesItsResharder", 2, ranks -> senderLeaves(ranks, false)),
                new Case("lifetime/whatWasSentOutlivesItsCommunicator", 2, ranks -> senderLeaves(ranks, true)),
                new Case("lifetime/setUpThatRunsOutOfMemoryFailsOnAllRanks", 3, LifetimeCases::outOfMemory),
                new Case("lifetime/shortSoak", 3, LifetimeCases::soak));
    }

    private static void anyOrder(Communicator parent) {
        for (int seed = 0; seed < 6; seed++) {
            Communicator communicator = parent.split(0, 0);
            EpGroup group = EpGroup.create(communicator, Fixtures.small().build());
            EpHandle handle = group.newHandle(Layout.RANK_MAJOR);
            Received received = handle.allocateReceived();
            Tensor window = communicator.allocate(DType.UINT8, 64);
            Resharder resharder = Resharder.create(communicator);
            ReshardPlan plan = resharder.plan().build();
            Stream stream = communicator.device().newStream();
            Graph graph = stream.capture(() -> plan.run(stream));
            List<Runnable> closes = new ArrayList<>(List.of(
                    communicator::close,
                    group::close,
                    handle::close,
                    received::close,
                    window::close,
                    resharder::close,
                    plan::close,
                    stream::close,
                    graph::close));
            closes.addAll(List.copyOf(closes));
            Collections.shuffle(closes, new Random(seed * 1024L + parent.rank()));
            closes.forEach(Runnable::run);

            communicator.abort();
            List.<Runnable>of(
                            communicator::barrier,
                            () -> communicator.allocate(DType.UINT8, 1),
                            () -> communicator.split(0, 0),
                            () -> EpGroup.create(communicator, group.config()),
                            () -> Resharder.create(communicator),
                            () -> group.newHandle(Layout.EXPERT_MAJOR),
                            group::checkErrors,
                            group::activeRanks,
                            handle::allocateExpertOutput,
                            () -> handle.complete(stream),
                            () -> window.copyTo(ByteBuffer.allocate(64), stream),
                            resharder::checkErrors,
                            () -> resharder.plan().build(),
                            () -> plan.run(stream),
                            stream::synchronize,
                            () -> graph.launch(stream))
                    .forEach(call -> Expect.refusal(STATE, call));
        }
    }

    private static void staleGraphs(Communicator communicator) {
        List<ReshardEntry> entries =
                List.of(ReshardFixtures.rowsToColumns(1, ReshardFixtures.bf16("w", 8, 8), DType.BF16));
        try (GroupFixture fixture =
                        new GroupFixture(communicator, Fixtures.small().build());
                ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator)) {
            Stream stream = fixture.stream();
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN);
            ReshardPlan plan = reshardFixture.plan(resharder).build();
            Tensor output =
                    communicator.device().allocate(DType.BF16, step.output().shape());
            Graph whole = fixture.capture(() -> step.enqueue(stream));
            Graph intoOutput = fixture.capture(() -> step.handle().combine(step.expertOutput(), output, stream));
            Graph reshard = fixture.capture(() -> plan.run(stream));

            output.close();
            Expect.refusal(STATE, () -> intoOutput.launch(stream), "the graph uses BF16[16, 328]", "closed");
            plan.close();
            Expect.refusal(STATE, () -> reshard.launch(stream), "the graph uses a reshard plan");
            communicator.barrier();
            whole.launch(stream);
            step.check();
            fixture.group().close();
            Expect.refusal(STATE, () -> whole.launch(stream), "the graph uses an EpGroup");
        }
    }

    /** Rank 0 closes its whole communicator as soon as it has enqueued; the others come late. */
    private static void inFlight(Communicator parent) {
        try (Communicator communicator = parent.split(0, 0);
                GroupFixture fixture =
                        new GroupFixture(communicator, Fixtures.small().build())) {
            Step step = FaultCases.loadedStep(fixture, Usage.PLAIN.withWindows(Usage.Windows.ALL));
            Fixtures.sleepMicros(communicator.rank() * 200_000L);
            step.enqueue(fixture.stream());
            if (communicator.rank() != 0) {
                step.check();
            }
        }
    }

    /** A rank that only sends closes at once, and the receiver is late. The sizes are just over what sockets hold. */
    private static void senderLeaves(Communicator parent, boolean closesCommunicator) {
        for (int rows : new int[] {7168, 8192}) {
            List<ReshardEntry> entries =
                    List.of(ReshardFixtures.rowsToColumns(1, ReshardFixtures.bf16("w", rows, 512), DType.BF16));
            try (Communicator communicator = parent.split(0, 0);
                    ReshardFixture reshardFixture =
                            new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN)) {
                try (Resharder resharder =
                        Resharder.create(communicator, ReshardFixtures.SMALL_BUCKETS.withBuckets(1, 64 << 20))) {
                    ReshardPlan plan = reshardFixture.plan(resharder).build();
                    reshardFixture.load(rows);
                    communicator.barrier();
                    Fixtures.sleepMicros(communicator.rank() * 200_000L);
                    plan.run(reshardFixture.stream());
                    if (communicator.rank() != 0) {
                        reshardFixture.check(resharder, rows);
                    }
                }
                if (!closesCommunicator) {
                    communicator.barrier();
                }
            }
        }
    }

    private static void outOfMemory(Communicator communicator) {
        long tooMuch = 1L << 44;
        EpConfig greedy = Fixtures.small().stagingBudget(tooMuch).build();
        Expect.refusal(ShuntException.class, () -> EpGroup.create(communicator, greedy), "out of", "memory");
        Expect.refusal(
                ShuntException.class,
                () -> communicator.allocate(DType.UINT8, communicator.rank() == 1 ? tooMuch << 8 : 16),
                "out of",
                "memory");
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.small().build())) {
            fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, 16));
        }
    }

    private static void soak(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, Fixtures.small().maxTokens(4).build())) {
            Soak.run(fixture, HandleConfig.of(Layout.RANK_MAJOR), Usage.PLAIN, 250);
        }
    }
}
