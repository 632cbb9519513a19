package dev.shunt.test.suite.ep;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Operation;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;

/** Peers that touch the caller's own tensors. */
public record ZeroCopyCases(Algorithm algorithm) {
    private static final Usage IN_WINDOWS = Usage.PLAIN.withWindows(Usage.Windows.ALL);
    private static final Usage INPUTS = Usage.PLAIN.withWindows(Usage.Windows.INPUTS);

    public List<Case> all() {
        return List.of(
                new Case("zeroCopy/tokensAreHeldUntilASlowReaderIsDone", 3, this::slowReader),
                new Case("zeroCopy/outputIsNotWrittenBeforeItsOwnerIsReady", 3, this::slowOwner),
                new Case("zeroCopy/eachChoiceTakesItsPath", 3, this::paths),
                new Case("zeroCopy/onStagesNoRows", 4, this::on),
                new Case("zeroCopy/onNeedsOnlyTheExpertsSideInWindows", 3, this::expertsSideAlone),
                new Case("zeroCopy/onNamesAPeerThatCanBeNeitherReadNorWritten", 2, this::unreachablePeer),
                new Case("zeroCopy/onNamesATensorOutsideAWindow", 2, this::outsideAWindow),
                NetworkCases.onNodes("zeroCopy/onNamesAInternodePeer", new int[] {0, 0, 1}, this::internodePeer));
    }

    // Dispatch alone, so nothing else holds the fast ranks back from overwriting their tokens.
    private void slowReader(Communicator communicator) {
        forEachLayout(communicator, ZeroCopy.AUTO, INPUTS, (fixture, step) -> {
            for (int round = 0; round < 6; round++) {
                step.load(fixture.randomBatch(round, 16));
                step.route(fixture.stream());
                if (communicator.rank() == round % 3) {
                    step.handle().sendDispatch(step.tokens(), step.received(), fixture.stream());
                    fixture.stream().synchronize();
                    Fixtures.sleepMicros(20_000);
                    step.handle().complete(fixture.stream());
                } else {
                    step.dispatch(fixture.stream());
                }
                step.scribbleOn(step.tokens());
                step.checkErrors();
                step.checkDispatch();
            }
        });
    }

    private void slowOwner(Communicator communicator) {
        forEachLayout(
                communicator, ZeroCopy.AUTO, Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE), (fixture, step) -> {
                    Batch batch = fixture.randomBatch(1, 16);
                    step.run(batch);
                    for (int round = 0; round < 6; round++) {
                        Fixtures.sleepMicros(communicator.rank() == round % 3 ? 20_000 : 0);
                        step.checkDispatch(); // of the round before, which the fast ranks have left
                        step.load(round % 2 == 0 ? batch.map(Token::withOtherRows) : batch);
                        step.dispatch(fixture.stream());
                        step.checkErrors();
                    }
                });
    }

    private void paths(Communicator communicator) {
        Topology topology = CommunicatorImpl.of(communicator).topology();
        for (ZeroCopy choice : List.of(ZeroCopy.OFF, ZeroCopy.AUTO)) {
            boolean reaches =
                    choice == ZeroCopy.AUTO && (algorithm == Algorithm.HIGH_THROUGHPUT || !topology.multiNode());
            forEachLayout(communicator, choice, INPUTS, (fixture, step) -> {
                step.run(fixture.randomBatch(1, 16));
                AbstractHandle handle = (AbstractHandle) step.handle();
                boolean zeroCopy = handle.pathOf(Operation.DISPATCH) == RowPath.WINDOW;
                Expect.equal(
                        zeroCopy, reaches && topology.readsWell(), "whether " + choice + " sent the tokens zero-copy");

                step.sibling(Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE))
                        .run(fixture.randomBatch(2, 16));
                boolean direct = handle.pathOf(Operation.DISPATCH) == RowPath.DIRECT;
                Expect.equal(
                        direct,
                        reaches && writesOutputs(handle.geometry().layout(), topology),
                        "whether " + choice + " wrote outputs");
            });
        }
    }

    private boolean writesOutputs(Layout layout, Topology topology) {
        return layout != Layout.EXPERT_MAJOR || topology.oneDevice();
    }

    private void on(Communicator communicator) {
        if (isRefusedForInternodePeers(communicator)) {
            return;
        }
        forEachLayout(communicator, ZeroCopy.ON, IN_WINDOWS, (fixture, step) -> {
            step.run(fixture.randomBatch(1, 16));
            step.run(Batch.generate(2, new int[] {16, 0, 3, 0}, Routers.messy(32, 8)));
            if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                step.sibling(IN_WINDOWS.withSplit(Split.BOTH)).run(fixture.randomBatch(3, 16));
            }
            EpConfig wide = fixture.group().config().toBuilder().hidden(7168).build();
            HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR);
            long bytes = EpGroup.stagingBytesFor(fixture.group().config(), 4, handle);
            Expect.equal(EpGroup.stagingBytesFor(wide, 4, handle), bytes, "the staging for wider rows");
            Expect.equal(fixture.group().stagingBytes(), bytes / wide.lanes(), "the staging");
        });
    }

    private void expertsSideAlone(Communicator communicator) {
        if (isRefusedForInternodePeers(communicator)) {
            return;
        }
        List<UnaryOperator<HandleConfig>> formats = List.of(
                UnaryOperator.identity(),
                handle -> handle.withQuantizedDispatch(Recipe.fp8(1, 128)),
                handle -> handle.withForwardedDispatch(new Forwarding(DType.E4M3, DType.E8M0, 11)));
        EpConfig.Builder config = Fixtures.small(algorithm).zeroCopy(ZeroCopy.ON);
        long budget = EpGroup.stagingBytesFor(config.build(), 3, HandleConfig.of(Layout.EXPERT_MAJOR));
        Usage usage = Usage.PLAIN.withWindows(Usage.Windows.EXPERTS_SIDE);
        try (GroupFixture fixture =
                new GroupFixture(communicator, config.stagingBudget(budget).build())) {
            for (Layout layout : Fixtures.layoutsOf(algorithm)) {
                for (UnaryOperator<HandleConfig> format : formats) {
                    Step step = fixture.newStep(format.apply(Fixtures.fullest(algorithm, layout)), usage);
                    step.run(fixture.randomBatch(1, 16));
                    Expect.equal(
                            ((AbstractHandle) step.handle()).pathOf(Operation.DISPATCH), RowPath.DIRECT, "the path");
                    Batch messy = Batch.generate(2, new int[] {16, 0, 3}, Routers.messy(32, 8));
                    step.sibling(usage.withScales(ScaleLayout.COLUMN_MAJOR).with(Extras.NONE.withSkippedColumns(3)))
                            .run(messy);
                    if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                        step.sibling(usage.withSplit(Split.BOTH)).run(messy);
                        step.runBackward(messy);
                    }
                }
            }
        }
    }

    private void unreachablePeer(Communicator communicator) {
        if (isRefusedForInternodePeers(communicator)) {
            return;
        }
        EpConfig config = Fixtures.small(algorithm)
                .zeroCopy(ZeroCopy.ON)
                .timeout(Duration.ofSeconds(2))
                .build();
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            HandleConfig handle = Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR);
            Step step = fixture.newStep(
                    handle,
                    Usage.PLAIN.withWindows(
                            communicator.rank() == 0 ? Usage.Windows.EXPERTS_SIDE : Usage.Windows.INPUTS));
            step.load(fixture.randomBatch(1, 16));
            try (Tensor outside = communicator
                    .device()
                    .allocate(DType.BF16, step.received().tokens().shape())) {
                step.route(fixture.stream());
                step.handle()
                        .dispatch(
                                step.tokens(),
                                communicator.rank() == 0 ? step.received() : Received.of(Layout.EXPERT_MAJOR, outside),
                                fixture.stream());
                Expect.refusal(
                        ShuntException.class,
                        step::checkErrors,
                        communicator.rank() == 0 ? "rank 1 offers none" : "rank 0");
                communicator.barrier();
            }
        }
    }

    private void outsideAWindow(Communicator communicator) {
        if (isRefusedForInternodePeers(communicator)) {
            return;
        }
        forEachLayout(communicator, ZeroCopy.ON, IN_WINDOWS, (fixture, step) -> {
            Step outside = step.sibling(Usage.PLAIN);
            Batch batch = fixture.randomBatch(1, 16);
            List.of(step, outside).forEach(either -> either.load(batch));
            Stream stream = fixture.stream();
            step.route(stream);
            refusedForOn(() -> outside.dispatch(stream), "needs tokens to be in a window");
            step.dispatch(stream);
            refusedForOn(() -> outside.combine(stream), "needs expertOutput to be in a window");
            if (algorithm == Algorithm.LOW_LATENCY) {
                refusedForOn(() -> step.handle().sendDispatch(step.tokens(), step.received(), stream), "do not split");
                refusedForOn(
                        () -> step.handle().sendCombine(step.expertOutput(), step.output(), stream), "do not split");
            } else {
                refusedForOn(() -> outside.backward().enqueue(stream), "needs outputGradients to be in a window");
            }
            step.combine(stream);
            step.check();
        });
    }

    private void internodePeer(Communicator communicator) {
        Expect.that(isRefusedForInternodePeers(communicator), "a peer is internode");
    }

    private boolean isRefusedForInternodePeers(Communicator communicator) {
        List<Integer> internode = CommunicatorImpl.of(communicator).topology().internodePeers();
        if (!internode.isEmpty()) {
            EpConfig config = Fixtures.small(algorithm).zeroCopy(ZeroCopy.ON).build();
            refusedForOn(() -> EpGroup.create(communicator, config), "rank " + internode.get(0) + " is internode");
        }
        return !internode.isEmpty();
    }

    private static void refusedForOn(Runnable call, String condition) {
        refused(call, "zero-copy is ON", condition);
    }

    private void forEachLayout(
            Communicator communicator, ZeroCopy choice, Usage usage, BiConsumer<GroupFixture, Step> steps) {
        try (GroupFixture fixture = new GroupFixture(
                communicator, Fixtures.small(algorithm).zeroCopy(choice).build())) {
            for (Layout layout : Fixtures.layoutsOf(algorithm)) {
                steps.accept(fixture, fixture.newStep(Fixtures.fullest(algorithm, layout), usage));
            }
        }
    }
}
