package dev.shunt.test.suite.reshard;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.reshard.ReshardFixtures.SMALL_BUCKETS;
import static dev.shunt.test.suite.reshard.ReshardFixtures.along;
import static dev.shunt.test.suite.reshard.ReshardFixtures.bf16;
import static dev.shunt.test.suite.reshard.ReshardFixtures.rowsToColumns;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.check.SmHolder;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import dev.shunt.test.reshard.LocalShard;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** Plans and one-shot calls: their settings, streams and graphs, and who waits for whom. */
public final class ReshardPlanCases {
    private static final DType BF16 = DType.BF16;
    private static final GlobalTensor W = bf16("w", 200, 192);
    private static final ReshardEntry PLAIN = rowsToColumns(2, W, BF16);

    private ReshardPlanCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (int sms : new int[] {1, 3, 7}) {
            cases.add(new Case("reshard/smCap=" + sms, 4, communicator -> {
                ReshardConfig config = SMALL_BUCKETS.withMaxSms(sms).withChunkBytes(512);
                ReshardFixtures.run(communicator, config, ReshardFixture.Memory.PLAIN, allKinds());
                ReshardFixtures.run(communicator, config, ReshardFixture.Memory.WINDOWS, allKinds());
            }));
        }
        cases.addAll(List.of(
                new Case(
                        "reshard/everyKindInOnePlan",
                        4,
                        communicator -> ReshardFixtures.run(
                                communicator, SMALL_BUCKETS, ReshardFixture.Memory.WINDOWS, allKinds())),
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

    private static List<ReshardEntry> allKinds() {
        GlobalTensor payload = GlobalTensor.ofBits("payload", 1, 32, 64);
        GlobalTensor values = bf16("values", 200, 192);
        return List.of(
                PLAIN,
                ReshardEntry.scaled(
                        "payload",
                        along(0, 2, payload, DType.E4M3, 0),
                        along(2, 2, payload, DType.E4M3, 1),
                        Recipe.fp8(1, 32)),
                ReshardEntry.quantized(
                        "values",
                        along(0, 2, values, BF16, 0),
                        along(2, 2, values, DType.E4M3, 1),
                        Recipe.fp8(128, 128)));
    }

    private static void newStreams(Communicator communicator) {
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, allKinds(), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withBuckets(2, 1 << 16))) {
            for (int seed = 0; seed < 200; seed += 20) {
                reshardFixture.load(seed);
                for (int call = 0; call < 20; call++) {
                    try (Stream stream = communicator.device().newStream()) {
                        reshardFixture.callOnce(resharder, call % 3, stream);
                        if (call == 19) {
                            stream.synchronize(); // the others must be done too, since runs follow one another
                        }
                    }
                }
                reshardFixture.check(resharder, seed);
            }
        }
    }

    private static void graph(Communicator communicator) {
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, allKinds(), new ReshardFixture.Memory(true, false, false));
                ReshardFixture other = new ReshardFixture(
                        communicator, List.of(rowsToColumns(1, W, BF16)), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = reshardFixture.plan(resharder).build();
                ReshardPlan second = other.plan(resharder).build();
                Graph graph = reshardFixture.stream().capture(() -> plan.run(reshardFixture.stream()))) {
            for (int seed = 0; seed < 4; seed++) {
                reshardFixture.load(seed);
                graph.launch(reshardFixture.stream());
                reshardFixture.check(resharder, seed);
                other.run(resharder, second, seed);
            }
        }
    }

    /** It has more tiles than the GPU has SMs, so that its grids would fill them all. */
    private static void heldSm(Communicator communicator) {
        ReshardConfig config = SMALL_BUCKETS.withBuckets(2, 1 << 18).withChunkBytes(512);
        try (ReshardFixture reshardFixture = new ReshardFixture(
                        communicator,
                        List.of(rowsToColumns(1, bf16("w", 1024, 512), BF16)),
                        ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, config);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            SmHolder.during(CommunicatorImpl.of(communicator), () -> reshardFixture.run(resharder, plan, 1));
            reshardFixture.run(resharder, plan, 2);
        }
    }

    private static void manyTensors(Communicator communicator) {
        List<ReshardEntry> entries = IntStream.range(0, 1000)
                .mapToObj(index -> rowsToColumns(2, bf16("t" + index, 4, 16 + index % 5), BF16))
                .toList();
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.WINDOWS);
                Resharder resharder = Resharder.create(communicator);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            reshardFixture.run(resharder, plan, 1);
            Expect.that(
                    plan.launches() >= 1 && plan.launches() <= 4, "it took 1 to 4 launches, not " + plan.launches());
        }
    }

    private static void paths(Communicator communicator) {
        boolean multiNode = CommunicatorImpl.of(communicator).topology().multiNode();
        for (ReshardConfig.Path path : ReshardConfig.Path.values()) {
            for (ReshardFixture.Memory memory : List.of(
                    ReshardFixture.Memory.PLAIN,
                    new ReshardFixture.Memory(true, false, false),
                    new ReshardFixture.Memory(false, true, false))) {
                try (ReshardFixture reshardFixture = new ReshardFixture(communicator, List.of(PLAIN), memory);
                        Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withPath(path))) {
                    boolean stages = multiNode
                            || path == ReshardConfig.Path.STAGED
                            || memory.equals(ReshardFixture.Memory.PLAIN);
                    if (stages && path == ReshardConfig.Path.DIRECT) {
                        refused(reshardFixture.plan(resharder)::build, "entry 0 'w'", "DIRECT");
                        continue;
                    }
                    reshardFixture.run(resharder, reshardFixture.plan(resharder).build(), 1);
                    Expect.equal(resharder.stagingBytes() > 0, stages, "whether " + path + " staged " + memory);
                }
            }
        }
    }

    private static void slowRank(Communicator communicator) {
        for (ReshardFixture.Memory memory : List.of(
                ReshardFixture.Memory.PLAIN,
                new ReshardFixture.Memory(true, false, false),
                ReshardFixture.Memory.WINDOWS)) {
            try (ReshardFixture reshardFixture = new ReshardFixture(communicator, allKinds(), memory);
                    Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                    ReshardPlan plan = reshardFixture.plan(resharder).build()) {
                for (int round = 0; round < communicator.size(); round++) {
                    Fixtures.sleepMicros(communicator.rank() == round ? 20_000 : 0);
                    reshardFixture.load(round);
                    plan.run(reshardFixture.stream());
                    reshardFixture.scribbleOnSources();
                    reshardFixture.checkTargets(resharder, round);
                }
            }
        }
    }

    // The second pair starts only once the first has finished.
    private static void independent(Communicator communicator) {
        List<ReshardEntry> entries = IntStream.of(0, 2)
                .mapToObj(first -> {
                    GlobalTensor tensor = bf16("t" + first, 100, 100);
                    return ReshardEntry.plain(
                            tensor.name(), along(first, 1, tensor, BF16, 0), along(first + 1, 1, tensor, BF16, 0));
                })
                .toList();
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            for (int pair = 0; pair < 2; pair++) {
                if (communicator.rank() / 2 == pair) {
                    reshardFixture.run(resharder, plan, 1);
                }
                communicator.barrier();
            }
        }
    }

    private static void inPlace(Communicator communicator) {
        Side rows = along(0, 2, W, BF16, 0);
        try (ReshardFixture reshardFixture = new ReshardFixture(
                        communicator,
                        List.of(ReshardEntry.plain("w", rows, along(0, 2, W, BF16, 1))),
                        ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = reshardFixture
                        .plan(resharder)
                        .add("w", Shard.NONE, reshardFixture.source(0))
                        .build()) {
            reshardFixture.run(resharder, plan, 1);
        }
    }

    private static void nodes(Communicator communicator) {
        GlobalTensor large = bf16("large", 1024, 1024);
        // One rank wants all of it, and its neighbours overlapping parts.
        Side overlapping = Side.of(
                2,
                3,
                rank -> LocalShard.ofBoxes(
                        BF16,
                        new long[] {200 - 70L * rank, 192},
                        List.of(Slice.ofRows(W, 30L * rank, 200 - 70L * rank, 0, 0))));
        List<ReshardEntry> entries = List.of(
                ReshardEntry.plain("w", along(0, 2, W, BF16, 1), overlapping),
                ReshardEntry.plain(
                        "large",
                        along(0, 2, large, BF16, ReshardFixtures.REPLICATE),
                        along(2, 4, large, BF16, ReshardFixtures.REPLICATE)));
        ReshardFixtures.inEveryMode(communicator, entries);
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            Expect.equal(plan.networkBytes(), 2L * (200 * 192 + 2 * 1024 * 1024), "the bytes on the network");
        }
    }
}
