package dev.shunt.test.suite.failure;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** What only a kernel can find out. Each fault ends in the contract's error, and the device stays usable. */
public final class FaultCases {
    private static final Duration SHORT = Duration.ofMillis(300);
    private static final Usage IN_WINDOWS = Usage.PLAIN.withWindows(Windows.ALL);
    private static final int LAYERS = 61;

    private FaultCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("fault/idOutOfRangeIsSkippedAndReportedByItsSender", 3, ranks -> badIds(ranks, small())),
                thenUsable("fault/rankNeverCallsDispatch", ranks -> missingDispatch(ranks, Usage.PLAIN, 16)),
                thenUsable("fault/rankNeverCallsDispatch/marked", ranks -> missingDispatch(ranks, Usage.PLAIN, 2)),
                thenUsable("fault/rankNeverCallsDispatch/direct", ranks -> missingDispatch(ranks, IN_WINDOWS, 16)),
                new Case("fault/missedDispatchCountsNoStaleRows", 2, FaultCases::staleRows),
                thenUsable("fault/rankNeverCallsCombine", ranks -> missingCombine(ranks, 16)),
                thenUsable("fault/rankNeverCallsCombine/marked", ranks -> missingCombine(ranks, 2)),
                thenUsable("fault/rankNeverFinishesReadingAZeroCopyOutput", FaultCases::missingDone),
                thenUsable("fault/ranksAreInDifferentOperations", ranks -> outOfStep(ranks, Usage.PLAIN, 16)),
                thenUsable("fault/ranksAreInDifferentOperations/marked", ranks -> outOfStep(ranks, Usage.PLAIN, 2)),
                thenUsable("fault/ranksAreInDifferentOperations/direct", ranks -> outOfStep(ranks, IN_WINDOWS, 16)));
    }

    public static Case thenUsable(String name, Consumer<Communicator> fault) {
        return new Case(name, 3, communicator -> {
            fault.accept(communicator);
            try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
                fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN).run(fixture.randomBatch(1, 16));
            }
        });
    }

    static void badIds(Communicator communicator, EpConfig.Builder config) {
        Fixtures.inEveryMode(communicator, config, (fixture, step) -> {
            long tooWide = step.ids().dtype() == DType.INT64 ? (1L << 32) + 3 : Integer.MIN_VALUE;
            for (long bad : new long[] {32, -2, tooWide}) {
                step.load(Batch.generate(bad, Batch.evenly(3, 16), (rank, token, random) -> {
                    long[] ids = Routers.uniform(32, 8).idsOf(rank, token, random);
                    ids[2] = rank == 1 && token == 5 ? bad : ids[2];
                    return ids;
                }));
                step.route(fixture.stream());
                step.dispatch(fixture.stream());
                fixture.stream().synchronize(); // the report is in, and must not stop the step
                step.combine(fixture.stream());
                if (communicator.rank() == 1) {
                    Expect.refusal(
                            ShuntException.class, step::checkErrors, "rank 1: token 5 has expert id " + bad + ",");
                }
                step.check();
            }
        });
    }

    private static void missingDispatch(Communicator communicator, Usage usage, int tokens) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, small().timeout(SHORT).build())) {
            Step step = loadedStep(fixture, usage, tokens);
            if (communicator.rank() != 2) {
                // One deadline ends them all; waiting out each would pass the communicator's own at the barrier.
                fixture.capture(() -> IntStream.range(0, 2 * LAYERS).forEach(layer -> step.enqueue(fixture.stream())))
                        .launch(fixture.stream());
                expectTimeout(fixture, step, "dispatch waited 300 ms for rank 2 (epoch 0, expected 1)");
                expectNoRows(fixture, step);
            }
            communicator.barrier();
        }
    }

    /** Both halves of staging hold rows by then. It holds over NCCL too, whose wait ends with no word of the peer. */
    private static void staleRows(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, small().timeout(SHORT.multipliedBy(4)).build())) {
            Step step = loadedStep(fixture, Usage.PLAIN);
            step.enqueue(fixture.stream());
            step.enqueue(fixture.stream());
            step.check();
            if (communicator.rank() == 0) {
                step.route(fixture.stream());
                step.dispatch(fixture.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "waited 1200 ms");
                expectNoRows(fixture, step);
            }
            communicator.barrier();
        }
    }

    private static void expectNoRows(GroupFixture fixture, Step step) {
        Tensor counts = step.received().expertCounts();
        ByteBuffer got = ByteBuffer.allocate((int) counts.bytes());
        counts.copyTo(got, fixture.stream());
        Expect.that(got.equals(ByteBuffer.allocate(got.capacity())), "a failed dispatch counts no rows");
    }

    private static void missingCombine(Communicator communicator, int tokens) {
        EpConfig config = small().timeout(SHORT.multipliedBy(4)).build();
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Step step = loadedStep(fixture, Usage.PLAIN, tokens);
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
            if (communicator.rank() != 0) {
                step.combine(fixture.stream());
                expectTimeout(fixture, step, "combine waited 1200 ms for rank 0 (epoch 1, expected 2)");
            }
            communicator.barrier();
        }
    }

    private static void missingDone(Communicator communicator) {
        EpConfig config = small().timeout(SHORT.multipliedBy(4)).build();
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Step step = loadedStep(fixture, IN_WINDOWS);
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
            if (communicator.rank() == 1) {
                step.handle().sendCombine(step.expertOutput(), step.output(), fixture.stream());
            } else {
                step.combine(fixture.stream());
                if (((AbstractHandle) step.handle()).pathOf(Operation.COMBINE) == RowPath.WINDOW) {
                    expectTimeout(fixture, step, "combine waited 1200 ms for rank 1");
                }
            }
            communicator.barrier();
        }
    }

    private static void outOfStep(Communicator communicator, Usage usage, int tokens) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = loadedStep(fixture, usage, tokens);
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
            Consumer<Stream> next = communicator.rank() == 2 ? step::dispatch : step::combine;
            Expect.failure(
                    () -> next.accept(fixture.stream()),
                    step::checkErrors,
                    "dispatch on handle 0",
                    "combine on handle 0");
            communicator.barrier();
        }
    }

    static Step loadedStep(GroupFixture fixture, Usage usage) {
        return loadedStep(fixture, usage, 16);
    }

    private static Step loadedStep(GroupFixture fixture, Usage usage, int tokens) {
        Step step = fixture.newStep(Layout.EXPERT_MAJOR, usage);
        step.load(fixture.randomBatch(1, tokens));
        fixture.communicator().barrier();
        return step;
    }

    static void expectTimeout(GroupFixture fixture, Step step, String message) {
        String prefix = "rank " + fixture.communicator().rank() + ": ";
        Expect.refusal(ShuntException.class, step::checkErrors, prefix + message);
        Expect.refusal(ShuntException.class, () -> step.route(fixture.stream()), prefix + message);
    }
}
