package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.Soak;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.suite.failure.FaultCases;
import java.util.List;

/** The stricter contract of {@code withWorkspace}. */
public final class WorkspaceCases {
    private static final HandleConfig HANDLE =
            HandleConfig.of(Layout.RANK_MAJOR).withWorkspace();
    private static final Usage IN_WINDOWS = Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE);

    private WorkspaceCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("workspace/stepsBackToBackWithDelayedRanks", 4, WorkspaceCases::backToBack),
                new Case("workspace/callOutOfTurnIsRefusedAndTheStepGoesOn", 3, WorkspaceCases::outOfTurn),
                new Case("workspace/graphsOfEachOperationMayBeCapturedInAnyOrder", 3, WorkspaceCases::graphs),
                FaultCases.thenUsable("workspace/dispatchReplayedOutOfTurnWritesNoRow", ranks -> replayed(ranks, true)),
                FaultCases.thenUsable("workspace/combineReplayedOutOfTurnIsReported", ranks -> replayed(ranks, false)),
                new Case("workspace/onlyItsOwnTensorsAreTaken", 2, WorkspaceCases::ownTensors),
                new Case("workspace/isRefusedWhereItCannotHold", 2, WorkspaceCases::refusals));
    }

    private static void backToBack(Communicator communicator) {
        for (Layout layout : Fixtures.layoutsOf(Algorithm.LOW_LATENCY)) {
            try (GroupFixture fixture = new GroupFixture(
                    communicator, small().experts(8).maxTokens(20).build())) {
                Soak.run(fixture, HandleConfig.of(layout).withWorkspace(), IN_WINDOWS, 200);
            }
        }
    }

    private static void outOfTurn(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            Step step = fixture.newStep(HANDLE, IN_WINDOWS);
            step.load(fixture.randomBatch(1, 16));
            step.route(stream);
            step.dispatch(stream);
            Expect.refusal(IllegalStateException.class, () -> step.dispatch(stream), "out of turn", "call combine");
            Expect.refusal(IllegalStateException.class, () -> step.route(stream), "out of turn", "call combine");
            step.combine(stream);
            Expect.refusal(IllegalStateException.class, () -> step.combine(stream), "out of turn", "call dispatch");
            step.check();
            step.run(fixture.randomBatch(2, 3));
        }
    }

    private static void graphs(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            Step step = fixture.newStep(HANDLE, IN_WINDOWS);
            step.load(fixture.randomBatch(1, 16));
            Runnable outward = () -> {
                step.route(stream);
                step.dispatch(stream);
            };
            List<Graph> dispatches = List.of(fixture.capture(outward), fixture.capture(outward));
            Graph combine = fixture.capture(() -> step.combine(stream));
            for (int round = 0; round < 4; round++) {
                step.load(fixture.randomBatch(round, 16));
                dispatches.get(round % 2).launch(stream);
                if (round < 2) {
                    combine.launch(stream);
                } else {
                    step.combine(stream);
                }
                step.check();
            }
        }
    }

    /** Every rank repeats an operation. Were a dispatch to run, it would replace the rows that wait for combine. */
    private static void replayed(Communicator communicator, boolean dispatches) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Stream stream = fixture.stream();
            Step step = fixture.newStep(HANDLE, IN_WINDOWS);
            step.load(fixture.randomBatch(1, 16));
            step.route(stream);
            step.dispatch(stream);
            if (!dispatches) {
                step.combine(stream);
            }
            Graph again = fixture.capture(dispatches ? () -> step.dispatch(stream) : () -> step.combine(stream));
            step.scribbleOn(step.tokens());
            step.checkErrors();
            communicator.barrier();
            again.launch(stream);
            Expect.refusal(ShuntException.class, step::checkErrors, "is out of turn", "alternate");
            communicator.barrier();
            step.checkReceivedRows();
        }
    }

    private static void ownTensors(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            Step other = fixture.newStep(Layout.RANK_MAJOR, IN_WINDOWS);
            other.load(fixture.randomBatch(1, 16));
            EpHandle handle = fixture.newHandle(HANDLE, IN_WINDOWS);
            for (int round = 0; round < 2; round++) {
                handle.route(other.ids(), other.weights(), fixture.stream());
                try (Received own = handle.allocateReceived()) {
                    refused(() -> handle.dispatch(other.tokens(), other.received(), fixture.stream()), "not its own");
                    Expect.refusal(IllegalStateException.class, handle::allocateReceived, "one set", "close them");
                    handle.dispatch(other.tokens(), own, fixture.stream());
                    handle.combine(other.expertOutput(), other.output(), fixture.stream());
                    other.checkErrors();
                    other.checkCombine();
                    communicator.barrier();
                }
            }
        }
    }

    private static void refusals(Communicator communicator) {
        try (EpGroup plain = EpGroup.create(communicator, small().build());
                EpGroup chunked =
                        EpGroup.create(communicator, Fixtures.chunked().build())) {
            HandleConfig disputed = communicator.rank() == 0 ? HANDLE : HandleConfig.of(Layout.RANK_MAJOR);
            refused(() -> plain.newHandle(disputed), "disagree on workspace");
            refused(() -> chunked.newHandle(HandleConfig.of(Layout.FLAT).withWorkspace()), "is high-throughput");
            refused(() -> EpGroup.stagingBytesFor(small().masking(true).build(), 2, HANDLE), "without masking");
        }
    }
}
