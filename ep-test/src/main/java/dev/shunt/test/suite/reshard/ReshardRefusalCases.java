package dev.shunt.test.suite.reshard;

import static dev.shunt.test.harness.check.Expect.refused;
import static dev.shunt.test.suite.reshard.ReshardFixtures.SMALL_BUCKETS;
import static dev.shunt.test.suite.reshard.ReshardFixtures.along;
import static dev.shunt.test.suite.reshard.ReshardFixtures.bf16;
import static dev.shunt.test.suite.reshard.ReshardFixtures.rowsToColumns;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.suite.common.Case;
import java.time.Duration;
import java.util.List;

/** Each refusal reaches every rank with no target byte changed, and the next call works. A failed run says so. */
public final class ReshardRefusalCases {
    private static final DType BF16 = DType.BF16;
    private static final GlobalTensor W = bf16("w", 384, 256);
    private static final ReshardEntry SOUND = rowsToColumns(2, W, BF16);
    private static final Recipe TILES = Recipe.fp8(128, 128);

    private ReshardRefusalCases() {}

    /** Adds to a sound plan what rank 3, a target, has wrong. */
    private interface Mistake {
        void add(ReshardPlan.Builder plan, ReshardFixture reshardFixture, Tensor spare);
    }

    public static List<Case> all() {
        Sharding columns = Sharding.of(Mesh.startingAt(2, 2), Sharding.shard(1));
        Box top = Box.whole(384, 256).narrow(0, 0, 8);
        return List.of(
                refusal(
                        "shardOfTheWrongSize",
                        (plan, reshardFixture, spare) -> plan.add("w", Shard.NONE, Shard.of(spare, columns, 384, 256)),
                        "wrong size",
                        "[8, 256]",
                        "[384, 128] at [0, 128]"),
                refusal(
                        "targetThatNoSourceCovers",
                        (plan, reshardFixture, spare) ->
                                plan.add("w", Shard.NONE, Shard.of(spare).withBox("v", top, 0, 0)),
                        "[0:8, 0:256] of 'v'",
                        "no source covers"),
                refusal(
                        "targetsThatOverlap",
                        (plan, reshardFixture, spare) -> plan.add("w", Shard.NONE, reshardFixture.target(0)),
                        "overlaps entry"),
                refusal(
                        "sourceThatAliasesATarget",
                        (plan, reshardFixture, spare) -> plan.add(
                                "w",
                                Shard.of(spare).withBox("w", top, 0, 0),
                                Shard.of(spare).withBox("w", Box.whole(384, 256).narrow(0, 1, 8), 0, 0)),
                        "aliases"),
                refusal(
                        "globalShapesThatDiffer",
                        (plan, reshardFixture, spare) ->
                                plan.add("w", Shard.NONE, Shard.of(spare).withBox("w", Box.whole(8, 256), 0, 0)),
                        "[8, 256]",
                        "[384, 256]"),
                refusal(
                        "everyErrorIsListed",
                        (plan, reshardFixture, spare) -> plan.add("w", Shard.NONE, Shard.of(spare))
                                .add(
                                        "x",
                                        Shard.NONE,
                                        Shard.of(Tensor.wrap(spare.address(), DType.FP16, 8, 256))
                                                .withBox("w", top, 0, 0)),
                        "either a sharding or boxes",
                        "entry 2 'x'",
                        "types must match"),
                new Case("reshard/refusal/shardsOf192RowsCutBlocksOf128", 4, ReshardRefusalCases::cutBlocks),
                new Case("reshard/refusal/oneShotCallDuringCapture", 4, ReshardRefusalCases::capture),
                new Case("reshard/refusal/bucketsTooSmallForThePeers", 8, ReshardRefusalCases::tinyBuckets),
                new Case("reshard/fault/rankNeverRuns", 4, communicator -> failure(communicator, false)),
                new Case("reshard/fault/failedSenderFailsItsReceiver", 3, ReshardRefusalCases::chain),
                new Case("reshard/fault/senderNeverRunsThousandsOfRounds", 2, ReshardRefusalCases::longFailure),
                new Case("reshard/fault/ranksRunDifferentPlans", 4, communicator -> failure(communicator, true)));
    }

    private static Case refusal(String name, Mistake mistake, String... phrases) {
        return new Case("reshard/refusal/" + name, 4, communicator -> {
            try (ReshardFixture reshardFixture =
                            new ReshardFixture(communicator, List.of(SOUND), ReshardFixture.Memory.WINDOWS);
                    Tensor spare = communicator.device().allocate(BF16, 8, 256);
                    Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS)) {
                reshardFixture.load(1);
                ReshardPlan.Builder plan = reshardFixture.plan(resharder);
                if (communicator.rank() == 3) {
                    mistake.add(plan, reshardFixture, spare);
                }
                refused(plan::build, "entry 1 'w'", "on rank 3");
                expectRefusedAndThenUsable(communicator, reshardFixture, resharder, plan::build, phrases);
            }
        });
    }

    private static void expectRefusedAndThenUsable(
            Communicator communicator,
            ReshardFixture reshardFixture,
            Resharder resharder,
            Runnable call,
            String... phrases) {
        refused(call, phrases);
        communicator.barrier();
        reshardFixture.expectTargetsUntouched();
        reshardFixture.callOnce(resharder, 0, reshardFixture.stream());
        reshardFixture.check(resharder, 1);
    }

    private static void cutBlocks(Communicator communicator) {
        GlobalTensor payload = GlobalTensor.ofBits("w", 1, 384, 256);
        ReshardEntry cut = ReshardEntry.scaled(
                "w", along(0, 2, payload, DType.E4M3, 1), along(2, 2, payload, DType.E4M3, 0), TILES);
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(SOUND), ReshardFixture.Memory.PLAIN);
                ReshardFixture scaled = new ReshardFixture(communicator, List.of(cut), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS)) {
            List.of(reshardFixture, scaled).forEach(either -> either.load(1));
            Runnable call = () -> scaled.callOnce(resharder, 0, scaled.stream());
            expectRefusedAndThenUsable(
                    communicator,
                    reshardFixture,
                    resharder,
                    call,
                    "the target on rank 2",
                    "192 of dimension 0",
                    "block of 128");
            scaled.expectTargetsUntouched();
        }
    }

    private static void capture(Communicator communicator) {
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(SOUND), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            reshardFixture.load(1);
            reshardFixture.callOnce(resharder, 0, reshardFixture.stream());
            reshardFixture.check(resharder, 1);
            try (Graph graph = reshardFixture.stream().capture(() -> {
                refused(
                        () -> reshardFixture.callOnce(resharder, 0, reshardFixture.stream()),
                        "capturing",
                        "build a plan");
                plan.run(reshardFixture.stream());
            })) {
                reshardFixture.load(2);
                graph.launch(reshardFixture.stream());
                reshardFixture.check(resharder, 2);
            }
        }
    }

    private static void tinyBuckets(Communicator communicator) {
        ReshardEntry wide = ReshardEntry.plain("w", along(0, 8, W, BF16, 0), along(0, 8, W, BF16, 1));
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(wide), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withBuckets(2, 256))) {
            refused(reshardFixture.plan(resharder)::build, "needs buckets of", "they have 256");
        }
    }

    /**
     * Over NCCL that is more launches than a stream holds, so the run itself blocks until the deadline. The number of
     * buckets decides which of a round's launches it blocks in.
     */
    private static void longFailure(Communicator communicator) {
        List<ReshardEntry> entries = List.of(rowsToColumns(1, bf16("w", 1024, 512), BF16));
        for (int buckets = 2; buckets <= 10; buckets += 2) {
            ReshardConfig config = SMALL_BUCKETS.withBuckets(buckets, 1024).withTimeout(Duration.ofMillis(200));
            try (ReshardFixture reshardFixture =
                            new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                    Resharder resharder = Resharder.create(communicator, config);
                    ReshardPlan plan = reshardFixture.plan(resharder).build()) {
                if (communicator.rank() == 1) {
                    plan.run(reshardFixture.stream());
                    reshardFixture.stream().synchronize();
                    Expect.refusal(ShuntException.class, resharder::checkErrors, "waited 200 ms", "undefined");
                }
                communicator.barrier();
            }
        }
    }

    /** Rank 1 fails on rank 0, which strays. Rank 2 meets only rank 1, and must not take what it never packed. */
    private static void chain(Communicator communicator) {
        GlobalTensor small = bf16("small", 1, 8);
        List<ReshardEntry> entries = List.of(
                ReshardEntry.plain("small", along(0, 1, small, BF16, 0), along(1, 1, small, BF16, 0)),
                ReshardEntry.plain("w", along(1, 1, W, BF16, 0), along(2, 1, W, BF16, 0)));
        try (ReshardFixture reshardFixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS);
                ReshardPlan plan = reshardFixture.plan(resharder).build();
                ReshardPlan other = reshardFixture.plan(resharder).build()) {
            Runnable run = () -> {
                (communicator.rank() == 0 ? other : plan).run(reshardFixture.stream());
                reshardFixture.stream().synchronize();
            };
            Expect.failure(run, resharder::checkErrors, "in another plan");
            communicator.barrier();
        }
    }

    private static void failure(Communicator communicator, boolean anotherPlan) {
        try (ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(SOUND), ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withTimeout(Duration.ofSeconds(1)));
                ReshardPlan plan = reshardFixture.plan(resharder).build();
                ReshardPlan other = reshardFixture.plan(resharder).build()) {
            boolean strays = communicator.rank() == 3;
            if (!strays || anotherPlan) {
                (strays ? other : plan).run(reshardFixture.stream());
                reshardFixture.stream().synchronize();

                Expect.refusal(
                        ShuntException.class,
                        resharder::checkErrors,
                        anotherPlan ? "in another plan" : "waited 1 s",
                        "targets are undefined");
                Expect.equal(resharder.stagingBytes(), 0L, "the staging after a failure");
                Expect.refusal(ShuntException.class, () -> plan.run(reshardFixture.stream()), "create another");
            }
            communicator.barrier();
        }
        ReshardFixtures.run(communicator, SMALL_BUCKETS, ReshardFixture.Memory.PLAIN, List.of(SOUND));
    }
}
