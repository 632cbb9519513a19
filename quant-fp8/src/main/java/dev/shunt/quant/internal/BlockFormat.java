package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import java.util.Arrays;

/**
 * Block quantization: a scale for each {@code rows} by {@code columns} values. Recipes, combine's codecs and reshard
 * are all described by it. The device half is in {@code quant/formats.cuh}.
 *
 * @param givenScale 0 for a rule that has none
 */
public record BlockFormat(int rows, int columns, DType scaleType, boolean powerOfTwo, Rule rule, float givenScale) {
    public static final BlockFormat PER_TOKEN = new BlockFormat(1, Recipe.WHOLE, DType.FP32, false, Rule.PER_TOKEN, 0);

    /** The most rows or columns of a matrix. */
    static final int MAX_LENGTH = 1 << 30;

    private static final int NVFP4_BLOCK = 16;

    /** The arithmetic by which a block gets its scale and payload. */
    public enum Rule {
        BLOCKS,
        PER_TOKEN,
        PER_TENSOR,
        NVFP4
    }

    public BlockFormat(int rows, int columns, DType scaleType, boolean powerOfTwo) {
        this(rows, columns, scaleType, powerOfTwo, Rule.BLOCKS, 0);
    }

    public static BlockFormat perTensor(float scale) {
        return new BlockFormat(1, Recipe.WHOLE, DType.FP32, false, Rule.PER_TENSOR, scale);
    }

    public static BlockFormat nvfp4(float globalScale) {
        return new BlockFormat(1, NVFP4_BLOCK, DType.E4M3, false, Rule.NVFP4, globalScale);
    }

    public static BlockFormat of(Recipe recipe) {
        if (recipe.givenScale().isPresent()) {
            float given = recipe.givenScale().get();
            return recipe.payloadType() == DType.FP4X2 ? nvfp4(given) : perTensor(given);
        }
        if (recipe.equals(Recipe.fp8PerToken())) {
            return PER_TOKEN;
        }
        return new BlockFormat(recipe.blockRows(), recipe.blockColumns(), recipe.scaleType(), recipe.roundsScales());
    }

    /** As it lies in a matrix: blocks along another dimension than the last run down the columns. */
    public static BlockFormat asLaid(Recipe recipe) {
        BlockFormat format = of(recipe);
        return recipe.dimension() == -1
                ? format
                : new BlockFormat(
                        /* rows= */ format.columns, /* columns= */ format.rows, format.scaleType, format.powerOfTwo);
    }

    public BlockFormat withScaleType(DType type) {
        return new BlockFormat(rows, columns, type, powerOfTwo, rule, givenScale);
    }

    public DType payloadType() {
        return rule == Rule.NVFP4 ? DType.FP4X2 : DType.E4M3;
    }

    /** The values in an element of the payload. */
    public int valuesPerByte() {
        return rule == Rule.NVFP4 ? 2 : 1;
    }

    /** Of a row of this many values. */
    public long payloadLength(long values) {
        if (values % valuesPerByte() != 0) {
            throw new IllegalArgumentException(
                    "an FP4X2 payload holds pairs, but a row has " + values + " values; pad the rows to an even size");
        }
        return values / valuesPerByte();
    }

    public int scalesIn(int rowLength) {
        return (int) Sizes.ceilDiv(rowLength, columns);
    }

    /** A block's length in each dimension of a tensor, with its columns along {@code axis}. */
    public long[] lengthsIn(int dimensions, int axis) {
        long[] lengths = new long[dimensions];
        Arrays.setAll(lengths, dimension -> dimension == axis ? columns : dimension == axis - 1 ? rows : 1);
        return lengths;
    }

    /** How many blocks a tensor has in each dimension. */
    public long[] scaleShape(long[] shape, int axis) {
        long[] counts = lengthsIn(shape.length, axis);
        Arrays.setAll(counts, dimension -> Sizes.ceilDiv(shape[dimension], counts[dimension]));
        return counts;
    }

    public String cppName() {
        return "shunt::quant::"
                + switch (rule) {
                    // No matrix is longer, and the kernels do best with a multiple of eight.
                    case BLOCKS ->
                        "BlockFormat<" + Math.min(rows, MAX_LENGTH) + ", " + Math.min(columns, MAX_LENGTH) + ", "
                                + FloatTypes.cppNameOf(scaleType) + ", " + powerOfTwo + ">";
                    case PER_TOKEN -> "PerTokenFormat";
                    case PER_TENSOR -> "PerTensorFormat";
                    case NVFP4 -> "Nvfp4Format";
                };
    }
}
