package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.small;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.sequence.Sequence;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Graphs that outlive their handle, never run, or run in an order that the host cannot know. */
public record CaptureCases(Algorithm algorithm) {
    private static final int SEQUENCES = 6;
    private static final int SEEDS_EACH = 4;

    public List<Case> all() {
        List<Case> cases = new ArrayList<>(List.of(
                of("graphOfAClosedHandleIsRefused", this::closedHandle),
                of("foreignGraphOfAClosedHandleHarmsNoOther", fixture -> foreignGraphOfClosedHandle(fixture, false)),
                of(
                        "foreignGraphHarmsNoHandleThatIsGivenItsMemory",
                        fixture -> foreignGraphOfClosedHandle(fixture, true)),
                of("graphThatNeverRunsChangesNoEagerCall", this::neverLaunched),
                of("dispatchIsCapturedForTheRouteThatLastRan", this::afterLaunchedRoute),
                of("eagerCallsMayFinishTheStepOfAForeignGraph", this::eagerAfterForeign),
                of("combineOfAnotherBatchAfterAForeignGraphIsReported", this::otherBatchAfterForeign),
                of("foreignGraphBetweenASendAndItsCompleteIsReported", this::foreignWhilePending),
                of("rankThatHasFailedIsNoticedThoughItsGraphGoesOn", this::failedRank),
                of("rankOnAnotherHandleIsNoticed", this::otherHandle)));
        for (int index = 0; index < SEQUENCES; index++) {
            int first = index * SEEDS_EACH;
            cases.add(new Case("sequence/seeds=" + first, 3, communicator -> sequences(communicator, first)));
        }
        return cases;
    }

    private void sequences(Communicator communicator, int firstSeed) {
        for (int seed = firstSeed; seed < firstSeed + SEEDS_EACH; seed++) {
            Sequence.run(communicator, small(algorithm).build(), seed);
        }
    }

    private Case of(String name, Consumer<GroupFixture> body) {
        return new Case("capture/" + name, 3, communicator -> {
            try (GroupFixture fixture =
                    new GroupFixture(communicator, small(algorithm).build())) {
                body.accept(fixture);
                communicator.barrier();
            }
        });
    }

    private HandleConfig config() {
        return Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR);
    }

    private Step loadedStep(GroupFixture fixture, long seed, int tokens) {
        Step step = fixture.newStep(config(), Usage.PLAIN);
        step.load(fixture.randomBatch(seed, tokens));
        return step;
    }

    /** Shunt sees only the calls of the capturing thread, so those of another are as another framework's would be. */
    private static Graph captureAsForeign(GroupFixture fixture, Runnable work) {
        return fixture.capture(() -> CompletableFuture.runAsync(work, task -> new Thread(task).start())
                .join());
    }

    private void closedHandle(GroupFixture fixture) {
        Step first = loadedStep(fixture, 1, 16);
        Graph graph = fixture.capture(() -> first.enqueue(fixture.stream()));
        first.handle().close();
        Step second = loadedStep(fixture, 2, 16);
        second.route(fixture.stream());
        second.dispatch(fixture.stream());
        Expect.refusal(IllegalStateException.class, () -> graph.launch(fixture.stream()), "an EpHandle", "closed");
        second.combine(fixture.stream());
        second.check();
    }

    private void foreignGraphOfClosedHandle(GroupFixture fixture, boolean inCallersMemory) {
        Stream stream = fixture.stream();
        try (Tensor memory = fixture.communicator()
                .device()
                .allocate(DType.UINT8, fixture.group().handleBytes(config()))) {
            List<Step> steps = new ArrayList<>();
            List<Graph> graphs = new ArrayList<>();
            for (int seed = 0; seed < 2; seed++) {
                steps.forEach(earlier -> earlier.handle().close());
                EpHandle handle = inCallersMemory
                        ? fixture.group().newHandle(config(), memory)
                        : fixture.group().newHandle(config());
                Step step = fixture.stepOn(handle, config(), Usage.PLAIN);
                step.load(fixture.randomBatch(seed, 16));
                steps.add(step);
                graphs.add(captureAsForeign(fixture, () -> step.enqueue(stream)));
            }
            Step live = steps.get(1);
            live.route(stream);
            live.dispatch(stream);
            graphs.get(0).launch(stream);
            live.combine(stream);
            live.check();
        }
    }

    private void neverLaunched(GroupFixture fixture) {
        Stream stream = fixture.stream();
        Step step = fixture.newStep(config(), Usage.PLAIN);
        Step other = step.sibling(Usage.PLAIN);
        other.load(fixture.randomBatch(0, 3));
        List<Runnable> captures = List.of(() -> step.dispatch(stream), () -> other.enqueue(stream), () -> step.handle()
                .sendDispatch(step.tokens(), step.received(), stream));
        long seed = 0;
        for (boolean foreign : new boolean[] {false, true}) {
            for (Runnable work : captures) {
                step.run(fixture.randomBatch(++seed, 16));
                step.load(fixture.randomBatch(++seed, 16));
                step.route(stream);
                (foreign ? captureAsForeign(fixture, work) : fixture.capture(work)).close();
                step.move(stream);
                step.check();
            }
        }
    }

    private void afterLaunchedRoute(GroupFixture fixture) {
        Stream stream = fixture.stream();
        List<Step> steps = stepsOfTwoSizes(fixture);
        List<Graph> routes = steps.stream()
                .map(step -> fixture.capture(() -> step.route(stream)))
                .toList();
        routes.get(0).launch(stream);
        Graph dispatch = fixture.capture(() -> steps.get(0).dispatch(stream));
        Graph combine = fixture.capture(() -> steps.get(0).combine(stream));
        dispatch.launch(stream);
        combine.launch(stream);
        steps.get(0).check();
    }

    private void eagerAfterForeign(GroupFixture fixture) {
        List<Step> steps = stepsOfTwoSizes(fixture);
        List<Graph> graphs =
                steps.stream().map(step -> routeAndDispatch(fixture, step)).toList();
        for (int index = 0; index < steps.size(); index++) {
            graphs.get(index).launch(fixture.stream());
            steps.get(index).combine(fixture.stream());
            steps.get(index).check();
        }
    }

    private void otherBatchAfterForeign(GroupFixture fixture) {
        List<Step> steps = stepsOfTwoSizes(fixture);
        List<Graph> graphs =
                steps.stream().map(step -> routeAndDispatch(fixture, step)).toList();
        graphs.get(0).launch(fixture.stream());
        Expect.failure(
                () -> steps.get(1).combine(fixture.stream()), steps.get(1)::checkErrors, "combine was replayed", " 3");
    }

    private List<Step> stepsOfTwoSizes(GroupFixture fixture) {
        Step small = loadedStep(fixture, 1, 3);
        Step large = small.sibling(Usage.PLAIN);
        large.load(fixture.randomBatch(2, 16));
        return List.of(small, large);
    }

    private static Graph routeAndDispatch(GroupFixture fixture, Step step) {
        return captureAsForeign(fixture, () -> {
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
        });
    }

    /** Over NCCL, the failed rank's exchanges still run, and carry the rows of the step before. */
    private void failedRank(GroupFixture fixture) {
        List<Step> steps = stepsOfTwoSizes(fixture);
        List<Graph> combines = new ArrayList<>();
        for (Step step : steps) {
            step.enqueue(fixture.stream());
            step.check();
            combines.add(fixture.capture(() -> step.combine(fixture.stream())));
        }
        fixture.communicator().barrier();
        combines.get(fixture.communicator().rank() == 1 ? 0 : 1).launch(fixture.stream());
        Expect.refusal(ShuntException.class, steps.get(1)::checkErrors, "rank 1", "combine was replayed");
    }

    private void otherHandle(GroupFixture fixture) {
        List<Step> steps = List.of(loadedStep(fixture, 1, 16), loadedStep(fixture, 2, 16));
        steps.forEach(step -> step.route(fixture.stream()));
        Step own = steps.get(fixture.communicator().rank() == 1 ? 1 : 0);
        fixture.communicator().barrier();
        Expect.failure(
                () -> own.dispatch(fixture.stream()), own::checkErrors, "dispatch on handle 0", "dispatch on handle 1");
    }

    private void foreignWhilePending(GroupFixture fixture) {
        Step step = loadedStep(fixture, 1, 16);
        Graph graph = captureAsForeign(fixture, () -> step.enqueue(fixture.stream()));
        step.route(fixture.stream());
        step.handle().sendDispatch(step.tokens(), step.received(), fixture.stream());
        fixture.communicator().barrier();
        graph.launch(fixture.stream());
        Expect.refusal(ShuntException.class, step::checkErrors, "began while a send was pending");
    }
}
