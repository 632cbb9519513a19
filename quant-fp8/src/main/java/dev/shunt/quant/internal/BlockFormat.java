package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import java.util.Arrays;

/**
 * Block quantization: a scale for each {@code rows} by {@code columns} values. Recipes, combine's codecs and reshard
 * are all described by it. The device half is in {@code quant/scaling.cuh}.
 */
public record BlockFormat(int rows, int columns, DType scaleType, boolean powerOfTwo) {
    /** The most rows or columns of a matrix. */
    static final int MAX_LENGTH = 1 << 30;

    public static BlockFormat of(Recipe recipe) {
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
        return new BlockFormat(rows, columns, type, powerOfTwo);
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
        // No matrix is longer, and the kernels do best with a multiple of eight.
        return "shunt::quant::BlockFormat<" + Math.min(rows, MAX_LENGTH) + ", " + Math.min(columns, MAX_LENGTH) + ", "
                + FloatTypes.cppNameOf(scaleType) + ", " + powerOfTwo + ">";
    }
}
