package dev.shunt.test.suite.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/** Refits among ranks that all stay. */
public final class RefitCases {
    private static final int RANDOM_CASES = 16;
    private static final ReshardConfig SMALL_BUCKETS = ReshardConfig.defaults().withBuckets(3, 60_000);
    private static final int REPLICATE = ReshardFixtures.REPLICATE;

    private RefitCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>(List.of(
                new Case("refit/changesTakeTheirShareOfTheLink", 4, RefitCases::linkBytes),
                NetworkCases.onNodes("refit/changesTakeTheirShareOfTheNetwork", 6, 2, RefitCases::linkBytes),
                new Case("refit/everyFormat", 6, RefitCases::everyFormat),
                NetworkCases.onNodes(
                        "refit/everyFormatIsForwarded", new int[] {0, 0, 1, 1, 1, 1}, RefitCases::everyFormat),
                NetworkCases.onNodes("refit/onlyAStaleTargetGetsEverything", 6, 2, RefitCases::stale),
                new Case("refit/replicasShareOneBaseline", 8, RefitCases::memory),
                new Case("refit/mistakesAreRefused", 3, RefitCases::mistakes),
                new Case("reshard/strictPlanNamesWhatIsUnwantedOrRounded", 2, RefitCases::strict)));
        for (int seed = 1; seed <= RANDOM_CASES; seed++) {
            int own = seed;
            cases.add(NetworkCases.onNodes(
                    "refit/random/seed=" + seed,
                    new SplittableRandom(seed)
                            .ints(1 + seed % 8, 0, 1 + seed % 3)
                            .toArray(),
                    communicator -> random(communicator, own)));
        }
        return cases;
    }

    /** From rows on the first two ranks, to columns on each later pair. */
    static ReshardEntry toReplicas(int ranks, GlobalTensor tensor) {
        return ReshardEntry.plain(
                tensor.name(),
                ReshardFixtures.along(0, 2, tensor, DType.BF16, 0),
                replicas(ranks, tensor, DType.BF16, 1));
    }

    static Side replicas(int ranks, GlobalTensor tensor, DType dtype, int dimension) {
        return Side.from(2, tensor, dtype, new int[] {ranks / 2 - 1, 2}, REPLICATE, dimension);
    }

    /** Loads a version, runs, and checks every byte. */
    static Refitter.Result step(ReshardFixture fixture, Refitter refitter, long version) {
        fixture.loadSources(version);
        Refitter.Result result = fixture.refit(refitter, version);
        fixture.expectTargets(version);
        Expect.equal(result.version(), version, "the run's version");
        boolean wants = fixture.targetTensors().stream().anyMatch(tensor -> tensor.bytes() > 0);
        Expect.equal(refitter.version(), wants ? OptionalLong.of(version) : OptionalLong.empty(), "the version held");
        return result;
    }

    private static Refitter.Builder changes(Communicator communicator, ReshardFixture fixture) {
        fixture.poisonTargets();
        return fixture.addTo(Refitter.builder(communicator))
                .config(SMALL_BUCKETS)
                .changesOnly(Refitter.Memory.DEVICE);
    }

    private static void linkBytes(Communicator world) {
        for (ReshardFixture.Memory memory : List.of(ReshardFixture.Memory.PLAIN, ReshardFixture.Memory.WINDOWS)) {
            for (double share : new double[] {0, 0.02, 0.4, 1}) {
                ReshardEntry entry = toReplicas(
                        world.size(), ReshardFixtures.bf16("w", 256, 1024).changingBy(share));
                try (ReshardFixture fixture = new ReshardFixture(world, List.of(entry), memory);
                        Refitter refitter = changes(world, fixture).build()) {
                    step(fixture, refitter, 1);
                    Refitter.Result result = step(fixture, refitter, 2);
                    double ofFull = result.linkBytes() / (256.0 * 1024 * 2 * (world.size() / 2 - 1));
                    Expect.equal(result.sentEverything(), Set.of(), "the ranks that were sent everything");
                    Expect.that(
                            ofFull >= 0.95 * share && (ofFull <= Math.min(2 * share + 0.01, 1.02) || isTwoSided(world)),
                            "changing " + share + " takes about that share of the link, not " + ofFull);
                }
            }
        }
    }

    /** Such a network must be told sizes beforehand, and so carries everything. */
    private static boolean isTwoSided(Communicator communicator) {
        CommunicatorImpl comm = CommunicatorImpl.of(communicator);
        return comm.topology().multiNode() && !comm.network("the case").isOneSided();
    }

    private static void everyFormat(Communicator communicator) {
        GlobalTensor master =
                GlobalTensor.ofValues("master", Element.FP32, 70, 264).changingBy(0.05);
        List<ReshardEntry> entries = new ArrayList<>(List.of(
                ReshardEntry.plain(
                        "master",
                        ReshardFixtures.along(0, 2, master, DType.FP32, 0),
                        replicas(6, master, DType.BF16, 1)),
                quantized("tiles", Recipe.fp8(128, 128), DType.E4M3, ScaleLayout.COLUMN_MAJOR),
                quantized("tall", Recipe.fp8(128, 128).withE8m0Scales(), DType.E4M3, ScaleLayout.PACKED_COLUMN_MAJOR),
                quantized("swizzled", Recipe.mxfp8(), DType.E4M3, ScaleLayout.SWIZZLED_128X4),
                quantized("dequantized", Recipe.fp8(1, 128), DType.BF16, ScaleLayout.ROW_MAJOR)));
        GlobalTensor payload = GlobalTensor.ofBits("scaled", 1, 300, 256).changingBy(0.02);
        // The replicas' scales differ in layout, so neither can forward the other's as they lie.
        Side like = replicas(6, payload, DType.E4M3, 0);
        entries.add(ReshardEntry.scaled(
                "scaled",
                ReshardFixtures.along(0, 2, payload, DType.E4M3, 1)
                        .map(local -> local.withScales(DType.E8M0, ScaleLayout.ROW_MAJOR)),
                rank -> like.on(rank)
                        .map(local -> local.withScales(
                                DType.E8M0, rank < 4 ? ScaleLayout.SWIZZLED_128X4 : ScaleLayout.ROW_MAJOR)),
                Recipe.mxfp8()));
        for (ReshardFixture.Memory memory : List.of(ReshardFixture.Memory.PLAIN, ReshardFixture.Memory.WINDOWS)) {
            try (ReshardFixture fixture = new ReshardFixture(communicator, entries, memory);
                    Refitter refitter =
                            changes(communicator, fixture).checksum(true).build()) {
                long full = step(fixture, refitter, 1).linkBytes();
                Refitter.Result result = step(fixture, refitter, 2);
                Expect.equal(result.sentEverything(), Set.of(), "the ranks that were sent everything");
                Expect.that(
                        result.linkBytes() < full / 2 || isTwoSided(communicator),
                        "changes are less than half of " + full + ", not " + result.linkBytes());
            }
        }
    }

    static ReshardEntry quantized(String name, Recipe recipe, DType dtype, ScaleLayout layout) {
        GlobalTensor tensor = ReshardFixtures.bf16(name, 300, 328).changingBy(0.01);
        return ReshardEntry.quantized(
                name,
                ReshardFixtures.along(0, 2, tensor, DType.BF16, 1),
                replicas(6, tensor, dtype, 0).map(local -> local.withScales(recipe.scaleType(), layout)),
                recipe);
    }

    private static void stale(Communicator communicator) {
        ReshardEntry entry = toReplicas(6, ReshardFixtures.bf16("w", 100, 200).changingBy(0.02));
        try (ReshardFixture fixture = new ReshardFixture(communicator, List.of(entry), ReshardFixture.Memory.PLAIN);
                Refitter refitter =
                        changes(communicator, fixture).checksum(true).build()) {
            Expect.equal(step(fixture, refitter, 1).sentEverything(), Set.of(2, 3, 4, 5), "those with no version");
            if (communicator.rank() == 3) {
                fixture.poisonTargets();
                refitter.invalidate();
                Expect.equal(refitter.version(), OptionalLong.empty(), "the version held");
            }
            Expect.equal(step(fixture, refitter, 2).sentEverything(), Set.of(3), "those that said they had none");
            if (communicator.rank() == 4) {
                ((BackendStream) fixture.stream())
                        .fill(fixture.targetTensors().get(0).address() + 999, 1, (byte) 0x7f);
            }
            Refitter.Result result = step(fixture, refitter, 2);
            Expect.equal(result.sentEverything(), Set.of(4), "those that were altered");
            Expect.equal(result.updated(), Set.of(2, 3, 4, 5), "the updated ranks");
        }
    }

    private static void memory(Communicator communicator) {
        ReshardEntry entry = toReplicas(8, ReshardFixtures.bf16("w", 128, 512).changingBy(0.02));
        try (ReshardFixture fixture = new ReshardFixture(communicator, List.of(entry), ReshardFixture.Memory.PLAIN);
                Refitter refitter = changes(communicator, fixture)
                        .changesOnly(Refitter.Memory.HOST)
                        .releaseStaging(true)
                        .build()) {
            for (int version = 1; version <= 3; version++) {
                Expect.equal(
                        step(fixture, refitter, version).sentEverything().isEmpty(),
                        version > 1,
                        "whether only changes were sent");
                Expect.equal(
                        refitter.baselineBytes(), entry.bytesOn(communicator.rank(), false), "the baseline's bytes");
                Expect.equal(refitter.stagingBytes(), 0L, "the staging between runs");
            }
        }
    }

    private static void mistakes(Communicator communicator) {
        GlobalTensor tensor = ReshardFixtures.bf16("w", 8, 8);
        ReshardEntry entry = ReshardEntry.plain(
                "w",
                ReshardFixtures.along(0, 2, tensor, DType.BF16, 0),
                ReshardFixtures.along(2, 1, tensor, DType.BF16, 0));
        try (ReshardFixture fixture = new ReshardFixture(communicator, List.of(entry), ReshardFixture.Memory.PLAIN);
                Refitter refitter =
                        fixture.addTo(Refitter.builder(communicator)).build();
                Refitter odd = fixture.addTo(Refitter.builder(communicator))
                        .checksum(communicator.rank() == 1)
                        .build()) {
            fixture.poisonTargets();
            Expect.refusal(
                    IllegalStateException.class,
                    () -> refitter.catchUp(communicator, fixture.stream()),
                    "holds a version");
            Expect.refused(() -> fixture.refit(odd, 1), "disagree on checksum");
            Expect.equal(step(fixture, refitter, 1).linkBytes(), 128L, "the bytes of a full run");
            if (communicator.rank() < 2) {
                Expect.refused(() -> refitter.run(fixture.stream()), "needs their version");
                Expect.refused(() -> refitter.run(2, Set.of(3), fixture.stream()), "from 0 to 2");
            }
            Expect.refused(() -> fixture.refit(refitter, 5 + communicator.rank()), "one version", "[5, 6]");
            Expect.equal(refitter.version().isPresent(), communicator.rank() == 2, "whether a version is still held");
            Expect.equal(step(fixture, refitter, 2).sentEverything(), Set.of(2), "the ranks that were sent everything");
        }
    }

    private static void strict(Communicator communicator) {
        GlobalTensor master = GlobalTensor.ofValues("master", Element.FP32, 4, 8);
        GlobalTensor misspelt = ReshardFixtures.bf16("misspelt", 4, 8);
        List<ReshardEntry> entries = List.of(
                ReshardEntry.plain(
                        "master",
                        ReshardFixtures.along(0, 1, master, DType.FP32, 0),
                        ReshardFixtures.along(1, 1, master, DType.BF16, 0)),
                ReshardFixtures.held(misspelt, ReshardFixtures.along(0, 1, misspelt, DType.BF16, 0)));
        try (ReshardFixture fixture = new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                Resharder resharder = Resharder.create(communicator, SMALL_BUCKETS.withStrict(true))) {
            Expect.refused(
                    fixture.plan(resharder)::build,
                    "offers 'misspelt', which no target wants",
                    "round 'master' from FP32 to BF16");
            for (int asker = 0; asker < 2; asker++) {
                ReshardPlan.Builder plan = resharder.plan();
                fixture.run(
                        resharder,
                        (communicator.rank() == asker
                                        ? plan.addRounded("master", fixture.source(0), fixture.target(0))
                                        : plan.add("master", fixture.source(0), fixture.target(0)))
                                .build(),
                        asker);
            }
        }
    }

    private static void random(Communicator communicator, int seed) {
        SplittableRandom random = new SplittableRandom(seed);
        SplittableRandom own = new SplittableRandom(seed * 1000L + communicator.rank());
        ReshardConfig config = ReshardConfig.defaults()
                .withBuckets(1 + random.nextInt(5), 16_000 + random.nextInt(90_000))
                .withChunkBytes(512 + own.nextInt(90_000))
                .withMaxSms(1 + own.nextInt(9));
        List<ReshardEntry> entries = IntStream.range(0, 6)
                .mapToObj(index -> ReshardRandomCases.entry(
                        "t" + index, communicator.size(), Math.pow(random.nextDouble(), 3), random))
                .toList();
        ReshardFixture.Memory memory =
                new ReshardFixture.Memory(own.nextBoolean(), own.nextBoolean(), own.nextInt(4) == 0);
        try (ReshardFixture fixture = new ReshardFixture(communicator, entries, memory)) {
            fixture.poisonTargets();
            Refitter.Builder builder =
                    fixture.addTo(Refitter.builder(communicator)).config(config).checksum(seed % 2 == 0);
            boolean compares = seed % 8 != 4;
            try (Refitter refitter = (compares
                            ? builder.changesOnly(own.nextBoolean() ? Refitter.Memory.DEVICE : Refitter.Memory.HOST)
                            : builder)
                    .build()) {
                for (int version = 1; version <= 3; version++) {
                    Expect.equal(
                            step(fixture, refitter, version).sentEverything().isEmpty(),
                            compares && version > 1,
                            "whether only changes were sent");
                }
            }
        }
    }
}
