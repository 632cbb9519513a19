package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.pick;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Overflow;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import dev.shunt.test.suite.quant.FormatCases;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Seeded random configurations, for the combinations that nobody thought of. */
public record RandomCases(Algorithm algorithm) {
    private static final int CASES = 24;
    // Seeds past those also quantize.
    private static final int QUANTIZED_CASES = 12;
    // And seeds past those draw from every recipe, the shape of the handle, the senders and each rank's extras.
    private static final int FLEXIBLE_CASES = 14;
    private static final int STEPS = 4;

    public List<Case> all() {
        return IntStream.rangeClosed(1, CASES + QUANTIZED_CASES + FLEXIBLE_CASES)
                .mapToObj(
                        seed -> new Case("random/seed=" + seed, 1 + seed % 7, communicator -> run(communicator, seed)))
                .toList();
    }

    private void run(Communicator communicator, long seed) {
        SplittableRandom random = new SplittableRandom(seed);
        int ranks = communicator.size();
        boolean flexible = seed > CASES + QUANTIZED_CASES;
        EpConfig config =
                flexible ? withRoles(configuration(random, ranks), random, ranks) : configuration(random, ranks);
        SplittableRandom own = new SplittableRandom(seed * 1000 + communicator.rank());
        boolean packs = algorithm == Algorithm.HIGH_THROUGHPUT;
        Usage usage = new Usage(
                pick(own, List.of(DType.INT32, DType.INT64)),
                pick(own, List.of(Split.NONE, Split.NONE, Split.DISPATCH, Split.COMBINE, Split.BOTH)),
                pick(own, List.of(Usage.Windows.values())),
                own.nextInt(4) == 0,
                packs && random.nextBoolean(),
                own.nextInt(4) == 0,
                pick(own, ScaleMatrix.UNTILED),
                Extras.NONE);
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            HandleConfig handle = HandleConfig.of(pick(random, Fixtures.layoutsOf(algorithm)))
                    .withLane(random.nextInt(config.lanes()));
            if (flexible) {
                handle = withAnyFormat(withOwnShape(handle, config, random), random);
                usage = withExtras(usage, handle, random, own);
            } else if (seed > CASES) {
                handle = withQuantization(handle, random);
            }
            int topK = handle.topK().orElse(config.topK());
            Step step = fixture.newStep(packs ? withPacking(handle, random) : handle, usage);
            for (int round = 0; round < STEPS; round++) {
                Batch.Router router = pick(
                        random,
                        List.of(
                                Routers.uniform(config.experts(), topK),
                                Routers.messy(config.experts(), topK),
                                Routers.zipf(config.experts(), topK, 2)));
                int[] counts = random.ints(ranks, 0, config.maxTokens() + 1).toArray();
                config.senders()
                        .ifPresent(senders -> Arrays.setAll(counts, rank -> senders.contains(rank) ? counts[rank] : 0));
                Batch batch = Batch.generate(random.nextLong(), counts, router);
                step.run(batch);
                if (packs && round % 2 == 0) {
                    step.runBackward(batch);
                }
            }
        }
    }

    private static EpConfig withRoles(EpConfig usual, SplittableRandom random, int ranks) {
        EpConfig.Builder config =
                usual.toBuilder().topK(64).hidden(2 * usual.hidden()).dtype(DType.FP32);
        return (random.nextBoolean()
                        ? config
                        : config.senders(random.ints(ranks, 0, ranks).boxed().collect(Collectors.toSet())))
                .build();
    }

    private static HandleConfig withOwnShape(HandleConfig handle, EpConfig group, SplittableRandom random) {
        return handle.withTopK(1 + random.nextInt(random.nextBoolean() ? 8 : 64))
                .withHidden(2 * (1 + random.nextInt(group.hidden() / 2)))
                .withDtype(pick(random, List.of(DType.BF16, DType.FP16, DType.FP32)));
    }

    private static HandleConfig withAnyFormat(HandleConfig plain, SplittableRandom random) {
        HandleConfig handle = plain.withQuantizedCombine(pick(random, List.of(CombineFormat.values())));
        return switch (random.nextInt(4)) {
            case 0 -> handle;
            case 1 -> handle.withForwardedDispatch(new Forwarding(DType.E4M3, DType.E8M0, 1 + random.nextInt(40)));
            default -> handle.withQuantizedDispatch(pick(random, FormatCases.RECIPES));
        };
    }

    private static Usage withExtras(Usage usage, HandleConfig handle, SplittableRandom shared, SplittableRandom own) {
        List<Extras.WeightsAt> choices = handle.layout() == Layout.EXPERT_MAJOR
                ? List.of(Extras.WeightsAt.ROUTE, Extras.WeightsAt.COMBINE, Extras.WeightsAt.BOTH)
                : List.of(Extras.WeightsAt.ROUTE, Extras.WeightsAt.NEITHER);
        Usage drawn = usage.with(Extras.drawn(own).withWeights(pick(shared, choices)));
        boolean bytes = handle.forwarding().isPresent()
                || handle.dispatchRecipe()
                        .filter(recipe -> recipe.scaleType().bytes() == 1)
                        .isPresent();
        return bytes ? drawn.withScales(pick(own, List.of(ScaleLayout.values()))) : drawn;
    }

    private static HandleConfig withPacking(HandleConfig plain, SplittableRandom random) {
        HandleConfig handle =
                random.nextInt(3) == 0 ? plain.withCapacity(1 + random.nextInt(200), Overflow.DROP) : plain;
        if (handle.layout() == Layout.FLAT) {
            return handle;
        }
        handle = handle.withAlignment(1 << random.nextInt(6));
        return random.nextBoolean() ? handle.withWeightsInCombine() : handle;
    }

    private static HandleConfig withQuantization(HandleConfig plain, SplittableRandom random) {
        List<DType> types = List.of(DType.E4M3, DType.FP16, DType.FP32);
        HandleConfig handle = plain.withQuantizedCombine(pick(random, List.of(CombineFormat.FP8, CombineFormat.NVFP4)));
        return random.nextInt(3) == 0
                ? handle.withForwardedDispatch(
                        new Forwarding(pick(random, types), pick(random, types), 1 + random.nextInt(40)))
                : handle.withQuantizedDispatch(pick(random, List.of(Recipe.fp8(1, 128), Recipe.mxfp8())));
    }

    private EpConfig configuration(SplittableRandom random, int ranks) {
        int experts = 1 + random.nextInt(70);
        EpConfig.Builder config = Fixtures.small(algorithm)
                .experts(experts)
                .topK(1 + random.nextInt(random.nextBoolean() ? 8 : 32))
                .hidden((1 + random.nextInt(150)) * pick(random, List.of(1, 2, 4, 8)))
                .maxTokens(1 + random.nextInt(90))
                .dtype(pick(random, List.of(DType.BF16, DType.FP16, DType.FP32)))
                .lanes(1 + random.nextInt(3))
                .transfer(pick(random, List.of(Transfer.values())))
                .zeroCopy(pick(random, List.of(ZeroCopy.AUTO, ZeroCopy.AUTO, ZeroCopy.OFF)))
                .expertIds(pick(random, List.of(ExpertIds.values())));
        if (random.nextBoolean()) {
            config.placement(
                    Placement.ofTable(ranks, random.ints(experts, 0, ranks).toArray()));
        }
        if (random.nextBoolean()) {
            config.maxSms(1 + random.nextInt(5));
        }
        if (algorithm == Algorithm.HIGH_THROUGHPUT) {
            config.chunkTokens(1 + random.nextInt(random.nextBoolean() ? 8 : 100));
        }
        return config.build();
    }
}
