package dev.shunt.test.suite;

import static dev.shunt.test.harness.Expect.refused;
import static dev.shunt.test.suite.Reshards.SMALL_BUCKETS;
import static dev.shunt.test.suite.Reshards.along;
import static dev.shunt.test.suite.Reshards.bf16;
import static dev.shunt.test.suite.Reshards.rowsToColumns;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.test.harness.Expect;
import dev.shunt.test.harness.SmHolder;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import dev.shunt.test.reshard.Errand;
import dev.shunt.test.reshard.Local;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.reshard.Trial;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** Plans and one-shot calls: their settings, streams and graphs, and who waits for whom. */
final class ReshardPlanCases {
    private static final DType BF16 = DType.BF16;
    private static final GlobalTensor W = bf16("w", 200, 192);
    private static final Errand PLAIN = rowsToColumns(2, W, BF16);

    private ReshardPlanCases() {}

    static List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (int sms : new int[] {1, 3, 7}) {
            cases.add(new Case("reshard/smCap=" + sms, 4, communicator -> {
                ReshardConfig config = SMALL_BUCKETS.withMaxSms(sms).withChunkBytes(512);
                Reshards.run(communicator, config, Trial.Memory.PLAIN, allKinds());
                Reshards.run(communicator, config, Trial.Memory.WINDOWS, allKinds());
            }));
        }
        cases.addAll(List.of(
                new Case(
                        "reshard/everyKindInOnePlan",
                        4,
                        communicator -> Reshards.run(communicator, SMALL_BUCKETS, Trial.Memory.WINDOWS, allKinds())),
                new Case("reshard/twoHundredCallsEachOnANewStream", 4, 3, ReshardPlanCases::newStreams),
                new Case("reshard/graphIsReplayedBetweenOtherPlansRuns", 4, 2, ReshardPlanCases::graph),
                new Case("reshard/thousandTensorsTakeAtMostFourLaunches", 4, ReshardPlanCases::manyTensors),
                new Case("reshard/runsWhileAnotherKernelHoldsAnSm", 2, 2, ReshardPlanCases::heldSm),
                new Case("reshard/eachPathIsTaken", 4, ReshardPlanCases::paths),
                new Case("reshard/sourcesAreHeldUntilASlowRankIsDone", 4, ReshardPlanCases::slowRank),
                new Case("reshard/onlyRanksThatExchangeWaitForEachOther", 4, ReshardPlanCases::independent),
                new Case("reshard/sourceMayBeItsOwnTarget", 2, ReshardPlanCases::inPlace),
                NetworkCases.onNodes(
                        "reshard/eachByteCrossesOnceForEachNode",
                        new int[] {0, 0, 1, 1, 1, 2},
                        ReshardPlanCases::nodes)));
        return cases;
    }

    private static List<Errand> allKinds() {
        GlobalTensor payload = GlobalTensor.ofBits("payload", 1, 32, 64);
        GlobalTensor values = bf16("values", 200, 192);
        return List.of(
                PLAIN,
                Errand.scaled(
                        "payload",
                        along(0, 2, payload, DType.E4M3, 0),
                        along(2, 2, payload, DType.E4M3, 1),
                        Recipe.fp8(1, 32)),
                Errand.quantized(
                        "values",
                        along(0, 2, values, BF16, 0),
                        along(2, 2, values, DType.E4M3, 1),
                        Recipe.fp8(128, 128)));
    }

    private static void newStreams(Communicator communicator) {
        try (Trial trial = new Trial(communicator, allKinds(), Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withBuckets(2, 1 << 16))) {
            for (int seed = 0; seed < 200; seed += 20) {
                trial.load(seed);
                for (int call = 0; call < 20; call++) {
                    try (Stream stream = communicator.device().newStream()) {
                        trial.callOnce(resharder, call % 3, stream);
                        if (call == 19) {
                            stream.synchronize(); // the others must be done too, since runs follow one another
                        }
                    }
                }
                trial.check(resharder, seed);
            }
        }
    }

    private static void graph(Communicator communicator) {
        try (Trial trial = new Trial(communicator, allKinds(), new Trial.Memory(true, false, false));
                Trial other = new Trial(communicator, List.of(rowsToColumns(1, W, BF16)), Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = trial.plan(resharder).build();
                ReshardPlan second = other.plan(resharder).build();
                Graph graph = trial.stream().capture(() -> plan.run(trial.stream()))) {
            for (int seed = 0; seed < 4; seed++) {
                trial.load(seed);
                graph.launch(trial.stream());
                trial.check(resharder, seed);
                other.run(resharder, second, seed);
            }
        }
    }

    /** It has more tiles than the GPU has SMs, so that its grids would fill them all. */
    private static void heldSm(Communicator communicator) {
        ReshardConfig config = SMALL_BUCKETS.withBuckets(2, 1 << 18).withChunkBytes(512);
        try (Trial trial = new Trial(
                        communicator, List.of(rowsToColumns(1, bf16("w", 1024, 512), BF16)), Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, config);
                ReshardPlan plan = trial.plan(resharder).build()) {
            SmHolder.during(Team.of(communicator), () -> trial.run(resharder, plan, 1));
            trial.run(resharder, plan, 2);
        }
    }

    private static void manyTensors(Communicator communicator) {
        List<Errand> errands = IntStream.range(0, 1000)
                .mapToObj(index -> rowsToColumns(2, bf16("t" + index, 4, 16 + index % 5), BF16))
                .toList();
        try (Trial trial = new Trial(communicator, errands, Trial.Memory.WINDOWS);
                Resharder resharder = Resharder.create(communicator);
                ReshardPlan plan = trial.plan(resharder).build()) {
            trial.run(resharder, plan, 1);
            Expect.that(
                    plan.launches() >= 1 && plan.launches() <= 4, "it took 1 to 4 launches, not " + plan.launches());
        }
    }

    private static void paths(Communicator communicator) {
        boolean anyFar = Team.of(communicator).topology().anyFar();
        for (ReshardConfig.Path path : ReshardConfig.Path.values()) {
            for (Trial.Memory memory : List.of(
                    Trial.Memory.PLAIN, new Trial.Memory(true, false, false), new Trial.Memory(false, true, false))) {
                try (Trial trial = new Trial(communicator, List.of(PLAIN), memory);
                        Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withPath(path))) {
                    boolean stages = anyFar || path == ReshardConfig.Path.STAGED || memory.equals(Trial.Memory.PLAIN);
                    if (stages && path == ReshardConfig.Path.DIRECT) {
                        refused(trial.plan(resharder)::build, "entry 0 'w'", "DIRECT");
                        continue;
                    }
                    trial.run(resharder, trial.plan(resharder).build(), 1);
                    Expect.equal(resharder.stagingBytes() > 0, stages, "whether " + path + " staged " + memory);
                }
            }
        }
    }

    private static void slowRank(Communicator communicator) {
        for (Trial.Memory memory :
                List.of(Trial.Memory.PLAIN, new Trial.Memory(true, false, false), Trial.Memory.WINDOWS)) {
            try (Trial trial = new Trial(communicator, allKinds(), memory);
                    Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                    ReshardPlan plan = trial.plan(resharder).build()) {
                for (int round = 0; round < communicator.size(); round++) {
                    Fixtures.sleepMicros(communicator.rank() == round ? 20_000 : 0);
                    trial.load(round);
                    plan.run(trial.stream());
                    trial.scribbleOnSources();
                    trial.checkTargets(resharder, round);
                }
            }
        }
    }

    // The second pair starts only once the first has finished.
    private static void independent(Communicator communicator) {
        List<Errand> errands = IntStream.of(0, 2)
                .mapToObj(first -> {
                    GlobalTensor tensor = bf16("t" + first, 100, 100);
                    return Errand.plain(
                            tensor.name(), along(first, 1, tensor, BF16, 0), along(first + 1, 1, tensor, BF16, 0));
                })
                .toList();
        try (Trial trial = new Trial(communicator, errands, Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = trial.plan(resharder).build()) {
            for (int pair = 0; pair < 2; pair++) {
                if (communicator.rank() / 2 == pair) {
                    trial.run(resharder, plan, 1);
                }
                communicator.barrier();
            }
        }
    }

    private static void inPlace(Communicator communicator) {
        Side rows = along(0, 2, W, BF16, 0);
        try (Trial trial = new Trial(
                        communicator, List.of(Errand.plain("w", rows, along(0, 2, W, BF16, 1))), Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = trial.plan(resharder)
                        .add("w", Shard.NONE, trial.source(0))
                        .build()) {
            trial.run(resharder, plan, 1);
        }
    }

    private static void nodes(Communicator communicator) {
        GlobalTensor large = bf16("large", 1024, 1024);
        // One rank wants all of it, and its neighbours overlapping parts.
        Side overlapping = Side.of(
                2,
                3,
                rank -> Local.ofBoxes(
                        BF16,
                        new long[] {200 - 70L * rank, 192},
                        List.of(Slice.ofRows(W, 30L * rank, 200 - 70L * rank, 0, 0))));
        List<Errand> errands = List.of(
                Errand.plain("w", along(0, 2, W, BF16, 1), overlapping),
                Errand.plain(
                        "large",
                        along(0, 2, large, BF16, Reshards.REPLICATE),
                        along(2, 4, large, BF16, Reshards.REPLICATE)));
        Reshards.inEveryMode(communicator, errands);
        try (Trial trial = new Trial(communicator, errands, Trial.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator);
                ReshardPlan plan = trial.plan(resharder).build()) {
            Expect.equal(plan.networkBytes(), 2L * (200 * 192 + 2 * 1024 * 1024), "the bytes on the network");
        }
    }
}
