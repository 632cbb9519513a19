package dev.shunt.test.suite.comm;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Communicators that are split, and memory that is the caller's. */
public final class CommunicatorCases {
    private CommunicatorCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("communicator/splitHalvesWorkSideBySideAndOutliveTheirParent", 4, CommunicatorCases::halves),
                new Case(
                        "communicator/registeredMemoryIsZeroCopyOrRefusedWithTheReason",
                        2,
                        CommunicatorCases::registered),
                new Case(
                        "communicator/windowStaysReadableAfterAPeerClosesItsPart", 2, CommunicatorCases::closedByAPeer),
                new Case("communicator/deviceIsAwaitedWhileAThreadCaptures", 2, CommunicatorCases::besideACapture),
                new Case("communicator/abortEndsAKernelsWait", 2, CommunicatorCases::abort));
    }

    private static void halves(Communicator communicator) {
        int rank = communicator.rank();
        Communicator parent = communicator.split(0, 0);
        try (Communicator half = parent.split(rank % 2, -rank);
                GroupFixture fixture = new GroupFixture(
                        half, small().experts(8 + rank % 2).maxSms(8).build())) {
            parent.close();
            Expect.equal(List.of(half.rank(), half.size()), List.of(1 - rank / 2, 2), "the rank and size of a half");
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN.withWindows(Windows.ALL));
            communicator.barrier(); // one half must not load kernels while the other's wait
            for (int round = 0; round < 3 + rank % 2; round++) {
                step.run(fixture.randomBatch(round, 16));
            }
            communicator.barrier();
        }
    }

    private static void registered(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            if (!communicator.device().isCuda()
                    && CommunicatorImpl.of(communicator).topology().manyProcesses()) {
                refused(() -> communicator.register(step.expertOutput()), "private to its process");
                step.run(fixture.randomBatch(1, 16));
                return;
            }
            try (Tensor window = communicator.register(step.expertOutput())) {
                Expect.that(
                        CommunicatorImpl.of(communicator).windows().windowOffsetOf(window) != WindowTable.NO_WINDOW,
                        "it is in a window");
                step.run(fixture.randomBatch(1, 16));
            }
            communicator.barrier();
        }
    }

    private static void closedByAPeer(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            // Rank 1 closes its part of the window at once, and then borrows from rank 0's.
            Step step = fixture.newStep(
                    Layout.RANK_MAJOR,
                    Usage.PLAIN.withWindows(communicator.rank() == 0 ? Usage.Windows.ALL : Usage.Windows.NONE));
            communicator.barrier();
            step.run(fixture.randomBatch(1, 16));
        }
    }

    // As a rank that sets up alone does, beside the ranks that serve.
    private static void besideACapture(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            communicator.barrier();
            if (communicator.rank() == 1) {
                Fixtures.sleepMicros(30_000);
                CommunicatorImpl.of(communicator).device().synchronize();
            }
            try (Graph graph = fixture.stream().capture(() -> {
                step.route(fixture.stream());
                Fixtures.sleepMicros(communicator.rank() == 0 ? 100_000 : 0);
                step.dispatch(fixture.stream());
            })) {
                communicator.barrier();
                graph.launch(fixture.stream());
                step.checkErrors();
                step.checkDispatch();
            }
        }
    }

    private static void abort(Communicator communicator) {
        try (Communicator doomed = communicator.split(0, 0);
                GroupFixture fixture = new GroupFixture(doomed, small().build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            if (doomed.rank() == 0) {
                Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
                CompletableFuture<Void> aborting = CompletableFuture.runAsync(
                        doomed::abort, CompletableFuture.delayedExecutor(50, TimeUnit.MILLISECONDS));
                graph.launch(fixture.stream());
                Expect.refusal(
                        ShuntException.class, step::checkErrors, "dispatch was aborted: the communicator was aborted");
                aborting.join();
            }
            communicator.barrier();
        }
    }
}
