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
                of("foreignGraphOfAClosedHandleHarmsNoOther", rig -> foreignGraphOfClosedHandle(rig, false)),
                of("foreignGraphHarmsNoHandleThatIsGivenItsMemory", rig -> foreignGraphOfClosedHandle(rig, true)),
                of("graphThatNeverRunsChangesNoEagerCall", this::neverLaunched),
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
            try (GroupFixture rig =
                    new GroupFixture(communicator, small(algorithm).build())) {
                body.accept(rig);
                communicator.barrier();
            }
        });
    }

    private HandleConfig config() {
        return Fixtures.fullest(algorithm, Layout.EXPERT_MAJOR);
    }

    private Step loadedStep(GroupFixture rig, long seed, int tokens) {
        Step step = rig.newStep(config(), Usage.PLAIN);
        step.load(rig.randomBatch(seed, tokens));
        return step;
    }

    /** Shunt sees only the calls of the capturing thread, so those of another are as another framework's would be. */
    private static Graph captureAsForeign(GroupFixture rig, Runnable work) {
        return rig.capture(() -> CompletableFuture.runAsync(work, task -> new Thread(task).start())
                .join());
    }

    private void closedHandle(GroupFixture rig) {
        Step first = loadedStep(rig, 1, 16);
        Graph graph = rig.capture(() -> first.enqueue(rig.stream()));
        first.handle().close();
        Step second = loadedStep(rig, 2, 16);
        second.route(rig.stream());
        second.dispatch(rig.stream());
        Expect.refusal(IllegalStateException.class, () -> graph.launch(rig.stream()), "an EpHandle", "closed");
        second.combine(rig.stream());
        second.check();
    }

    private void foreignGraphOfClosedHandle(GroupFixture rig, boolean inCallersMemory) {
        Stream stream = rig.stream();
        try (Tensor memory =
                rig.communicator().device().allocate(DType.UINT8, rig.group().handleBytes(config()))) {
            List<Step> steps = new ArrayList<>();
            List<Graph> graphs = new ArrayList<>();
            for (int seed = 0; seed < 2; seed++) {
                steps.forEach(earlier -> earlier.handle().close());
                EpHandle handle = inCallersMemory
                        ? rig.group().newHandle(config(), memory)
                        : rig.group().newHandle(config());
                Step step = rig.stepOn(handle, config(), Usage.PLAIN);
                step.load(rig.randomBatch(seed, 16));
                steps.add(step);
                graphs.add(captureAsForeign(rig, () -> step.enqueue(stream)));
            }
            Step live = steps.get(1);
            live.route(stream);
            live.dispatch(stream);
            graphs.get(0).launch(stream);
            live.combine(stream);
            live.check();
        }
    }

    private void neverLaunched(GroupFixture rig) {
        Stream stream = rig.stream();
        Step step = rig.newStep(config(), Usage.PLAIN);
        Step other = step.sibling(Usage.PLAIN);
        other.load(rig.randomBatch(0, 3));
        List<Runnable> captures = List.of(() -> step.dispatch(stream), () -> other.enqueue(stream), () -> step.handle()
                .sendDispatch(step.tokens(), step.received(), stream));
        long seed = 0;
        for (boolean foreign : new boolean[] {false, true}) {
            for (Runnable work : captures) {
                step.run(rig.randomBatch(++seed, 16));
                step.load(rig.randomBatch(++seed, 16));
                step.route(stream);
                (foreign ? captureAsForeign(rig, work) : rig.capture(work)).close();
                step.move(stream);
                step.check();
            }
        }
    }

    private void eagerAfterForeign(GroupFixture rig) {
        List<Step> steps = stepsOfTwoSizes(rig);
        List<Graph> graphs =
                steps.stream().map(step -> routeAndDispatch(rig, step)).toList();
        for (int index = 0; index < steps.size(); index++) {
            graphs.get(index).launch(rig.stream());
            steps.get(index).combine(rig.stream());
            steps.get(index).check();
        }
    }

    private void otherBatchAfterForeign(GroupFixture rig) {
        List<Step> steps = stepsOfTwoSizes(rig);
        List<Graph> graphs =
                steps.stream().map(step -> routeAndDispatch(rig, step)).toList();
        graphs.get(0).launch(rig.stream());
        steps.get(1).combine(rig.stream());
        Expect.refusal(ShuntException.class, steps.get(1)::checkErrors, "combine was replayed", " 3");
    }

    private List<Step> stepsOfTwoSizes(GroupFixture rig) {
        Step small = loadedStep(rig, 1, 3);
        Step large = small.sibling(Usage.PLAIN);
        large.load(rig.randomBatch(2, 16));
        return List.of(small, large);
    }

    private static Graph routeAndDispatch(GroupFixture rig, Step step) {
        return captureAsForeign(rig, () -> {
            step.route(rig.stream());
            step.dispatch(rig.stream());
        });
    }

    /** Over NCCL, the failed rank's exchanges still run, and carry the rows of the step before. */
    private void failedRank(GroupFixture rig) {
        List<Step> steps = stepsOfTwoSizes(rig);
        List<Graph> combines = new ArrayList<>();
        for (Step step : steps) {
            step.enqueue(rig.stream());
            step.check();
            combines.add(rig.capture(() -> step.combine(rig.stream())));
        }
        rig.communicator().barrier();
        combines.get(rig.communicator().rank() == 1 ? 0 : 1).launch(rig.stream());
        Expect.refusal(ShuntException.class, steps.get(1)::checkErrors, "rank 1", "combine was replayed");
    }

    private void otherHandle(GroupFixture rig) {
        List<Step> steps = List.of(loadedStep(rig, 1, 16), loadedStep(rig, 2, 16));
        steps.forEach(step -> step.route(rig.stream()));
        Step own = steps.get(rig.communicator().rank() == 1 ? 1 : 0);
        own.dispatch(rig.stream());
        Expect.refusal(ShuntException.class, own::checkErrors, "dispatch on handle 0", "dispatch on handle 1");
    }

    private void foreignWhilePending(GroupFixture rig) {
        Step step = loadedStep(rig, 1, 16);
        Graph graph = captureAsForeign(rig, () -> step.enqueue(rig.stream()));
        step.route(rig.stream());
        step.handle().sendDispatch(step.tokens(), step.received(), rig.stream());
        graph.launch(rig.stream());
        Expect.refusal(ShuntException.class, step::checkErrors, "began while a send was pending");
    }
}
