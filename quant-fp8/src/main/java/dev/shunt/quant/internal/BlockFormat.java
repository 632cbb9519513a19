package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;

/** A recipe as kernels see it: blocks of matrices. The device half is {@code Recipe} in {@code quant/scaling.cuh}. */
public record BlockFormat(int rows, int columns, DType scaleType, boolean powerOfTwo) {
    /** For a recipe whose blocks lie along the last dimension. */
    public static BlockFormat of(Recipe recipe) {
        return new BlockFormat(recipe.blockRows(), recipe.blockColumns(), recipe.scaleType(), recipe.roundsScales());
    }

    /** For any recipe. Blocks that lie along another dimension run down the columns. */
    public static BlockFormat asLaid(Recipe recipe) {
        return recipe.dimension() == -1
                ? of(recipe)
                : new BlockFormat(recipe.blockColumns(), recipe.blockRows(), recipe.scaleType(), recipe.roundsScales());
    }

    public BlockFormat withScaleType(DType type) {
        return new BlockFormat(rows, columns, type, powerOfTwo);
    }

    public String cppName() {
        // No matrix is longer, and the kernels do best with a multiple of eight.
        int longest = MatrixKernels.MAX_LENGTH;
        return "shunt::quant::Recipe<" + Math.min(rows, longest) + ", " + Math.min(columns, longest) + ", "
                + FloatTypes.cppNameOf(scaleType) + ", " + powerOfTwo + ">";
    }
}
