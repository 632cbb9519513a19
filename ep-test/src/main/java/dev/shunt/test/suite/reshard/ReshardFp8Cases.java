package dev.shunt.test.suite.reshard;

import static dev.shunt.test.suite.reshard.ReshardFixtures.REPLICATE;
import static dev.shunt.test.suite.reshard.ReshardFixtures.along;
import static dev.shunt.test.suite.reshard.ReshardFixtures.bf16;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import java.util.List;

/** Payloads that move with their scales, and values that are quantized on the way. */
public final class ReshardFp8Cases {
    private static final Recipe TILES = Recipe.fp8(128, 128);
    private static final DType BF16 = DType.BF16;
    private static final DType E4M3 = DType.E4M3;

    private ReshardFp8Cases() {}

    public static List<Case> all() {
        return List.of(
                ReshardFixtures.of(
                        "scaled/everyScaleType",
                        4,
                        List.of(DType.FP32, DType.FP16, BF16, E4M3, DType.E5M2, DType.E8M0, DType.UINT8).stream()
                                .map(type -> scaled(type, ScaleLayout.ROW_MAJOR, ScaleLayout.ROW_MAJOR))
                                .toArray(ReshardEntry[]::new)),
                ReshardFixtures.of(
                        "scaled/columnMajorScales",
                        4,
                        scaled(DType.FP32, ScaleLayout.COLUMN_MAJOR, ScaleLayout.ROW_MAJOR),
                        scaled(DType.E8M0, ScaleLayout.ROW_MAJOR, ScaleLayout.COLUMN_MAJOR)),
                keptAndDequantized("partialTilesOf576Rows", 6, bf16("w", 576, 2048), TILES, new int[] {2}, 1),
                keptAndDequantized(
                        "sourcesCutTilesInBothDimensions", 8, bf16("w", 600, 300), TILES, new int[] {2, 2}, 0, 1),
                keptAndDequantized(
                        "nanOnOneSource",
                        8,
                        bf16("w", 300, 300).withNanAt(160 * 300 + 149),
                        TILES,
                        new int[] {2, 2},
                        0,
                        1),
                keptAndDequantized(
                        "rowsOf128", 7, bf16("w", 9, 1000), Recipe.fp8(1, 128).withRoundScales(), new int[] {3}, 1),
                keptAndDequantized("mxfp8", 7, bf16("w", 2, 9, 200), Recipe.mxfp8(), new int[] {3}, 2),
                keptAndDequantized(
                        "alongTheFirstDimension",
                        6,
                        bf16("w", 300, 3, 8),
                        Recipe.mxfp8().along(0),
                        new int[] {2},
                        0),
                keptAndDequantized(
                        "blockLargerThanAllStaging",
                        6,
                        bf16("w", 4, 40_000),
                        Recipe.fp8(1, Recipe.WHOLE),
                        new int[] {2},
                        0),
                sharedTile(),
                ReshardFixtures.of(
                        "scaled/toPackedAndSwizzledScales",
                        4,
                        toTiled("packed", Recipe.mxfp8(), ScaleLayout.PACKED_COLUMN_MAJOR, 2, 2, 322, 448),
                        toTiled("swizzled", Recipe.mxfp8(), ScaleLayout.SWIZZLED_128X4, 2, 2, 322, 448),
                        toTiled("tall", TILES.withE8m0Scales(), ScaleLayout.PACKED_COLUMN_MAJOR, 0, 2, 511, 700)),
                ReshardFixtures.of(
                        "quantized/toPackedAndSwizzledScales",
                        6,
                        quantizedToTiled(
                                "packed", Recipe.fp8(1, 128).withE8m0Scales(), ScaleLayout.PACKED_COLUMN_MAJOR),
                        quantizedToTiled("swizzled", Recipe.mxfp8(), ScaleLayout.SWIZZLED_128X4),
                        quantizedToTiled("tall", TILES.withE8m0Scales(), ScaleLayout.PACKED_COLUMN_MAJOR)),
                NetworkCases.onNodes(
                        "reshard/quantized/replicasForwardPackedAndSwizzledScales",
                        new int[] {0, 0, 0, 0, 1, 1},
                        communicator -> ReshardFixtures.inEveryMode(
                                communicator,
                                List.of(
                                        quantizedToTiled("swizzled", Recipe.mxfp8(), ScaleLayout.SWIZZLED_128X4),
                                        quantizedToTiled(
                                                "tall", TILES.withE8m0Scales(), ScaleLayout.PACKED_COLUMN_MAJOR)))),
                NetworkCases.onNodes(
                        "reshard/quantized/replicasOnAInternodeNodeShareOneCrossing",
                        new int[] {0, 0, 1, 1, 1},
                        ReshardFp8Cases::replicas));
    }

    private static ReshardEntry scaled(DType type, ScaleLayout from, ScaleLayout to) {
        GlobalTensor tensor = GlobalTensor.ofBits(type.name(), 1, 2, 24, 90);
        return ReshardEntry.scaled(
                tensor.name(),
                along(0, 2, tensor, E4M3, 1).map(local -> local.withScales(type, from)),
                along(2, 2, tensor, E4M3, 2).map(local -> local.withScales(type, to)),
                Recipe.fp8(4, 15));
    }

    /** From row shards, so that a target's tiles are filled by two sources. */
    private static ReshardEntry toTiled(String name, Recipe recipe, ScaleLayout layout, int dimension, long... shape) {
        GlobalTensor tensor = GlobalTensor.ofBits(name, 1, shape);
        return ReshardEntry.scaled(
                name,
                along(0, 2, tensor, E4M3, 1).map(local -> local.withScales(DType.E8M0, ScaleLayout.ROW_MAJOR)),
                along(2, 2, tensor, E4M3, dimension).map(local -> local.withScales(DType.E8M0, layout)),
                recipe);
    }

    /** From four sources that cut blocks, words and tiles, to two replicas. */
    private static ReshardEntry quantizedToTiled(String name, Recipe recipe, ScaleLayout layout) {
        GlobalTensor tensor = bf16(name, 2, 333, 700);
        return ReshardEntry.quantized(
                name,
                Side.from(0, tensor, BF16, new int[] {2, 2}, 1, 2),
                along(4, 2, tensor, E4M3, REPLICATE).map(local -> local.withScales(DType.E8M0, layout)),
                recipe);
    }

    /** To row shards on the last two ranks, which keep the result, and on the two before, which do not. */
    private static Case keptAndDequantized(
            String name, int ranks, GlobalTensor tensor, Recipe recipe, int[] mesh, int... placements) {
        ScaleLayout layout = recipe.dimension() == -1 ? ScaleLayout.COLUMN_MAJOR : ScaleLayout.ROW_MAJOR;
        Side kept = rank -> along(ranks - 2, 2, tensor, E4M3, 0)
                .on(rank)
                .map(local -> rank % 2 == 0 ? local.withScales(DType.FP32, layout) : local);
        Side target = rank ->
                kept.on(rank).or(() -> along(ranks - 4, 2, tensor, BF16, 0).on(rank));
        return ReshardFixtures.of(
                "quantized/" + name,
                ranks,
                ReshardEntry.quantized("w", Side.from(0, tensor, BF16, mesh, placements), target, recipe));
    }

    private static Case sharedTile() {
        List<GlobalTensor> both = List.of(bf16("gate", 384, 256), bf16("up", 384, 256));
        Side server = Side.of(
                2,
                2,
                rank -> ReshardFixtures.fused(
                        E4M3, both, new long[] {192L * rank, 192L * rank}, new long[] {192, 192}));
        return ReshardFixtures.of(
                "quantized/gateAndUpOf192RowsShareATile",
                4,
                ReshardFixtures.held(both.get(0), along(0, 1, both.get(0), BF16, REPLICATE)),
                ReshardFixtures.held(both.get(1), along(1, 2, both.get(1), BF16, 0)),
                ReshardEntry.quantized("gate_up", Side.none(), server, TILES));
    }

    private static void replicas(Communicator communicator) {
        GlobalTensor tensor = bf16("w", 300, 256);
        for (DType type : List.of(E4M3, BF16)) {
            List<ReshardEntry> entries = List.of(ReshardEntry.quantized(
                    "w", along(0, 2, tensor, BF16, 0), along(2, 3, tensor, type, REPLICATE), TILES));
            ReshardFixtures.inEveryMode(communicator, entries);
            try (ReshardFixture reshardFixture =
                            new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                    Resharder resharder = Resharder.create(communicator);
                    ReshardPlan plan = reshardFixture.plan(resharder).build()) {
                Expect.equal(plan.networkBytes(), 300 * 256 + 6L * Float.BYTES, "the bytes on the network");
            }
        }
    }
}
