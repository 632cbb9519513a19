package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.BlockFormat;
import java.util.Arrays;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * How a tensor becomes E4M3, with a scale for each block. Blocks are laid from index 0, and the last may be partial.
 * Immutable.
 */
public final class Recipe {
    /** The length of a block that spans its dimension: {@code fp8(1, WHOLE)} has a scale for each row. */
    public static final int WHOLE = Integer.MAX_VALUE;

    private static final int MX_BLOCK = 32;
    private static final int LAST = -1;

    private final BlockFormat format;
    private final int dimension;

    private Recipe(BlockFormat format, int dimension) {
        this.format = format;
        this.dimension = dimension;
    }

    /** FP32 scales, for blocks over the last two dimensions. A vector is one row. */
    public static Recipe fp8(int blockRows, int blockColumns) {
        if (blockRows < 1 || blockColumns < 1) {
            throw new IllegalArgumentException(
                    "a block has at least one row and one column, but got " + blockRows + "x" + blockColumns);
        }
        return new Recipe(new BlockFormat(blockRows, blockColumns, DType.FP32, false), LAST);
    }

    /** An E8M0 scale for each 32 elements of a row. */
    public static Recipe mxfp8() {
        return new Recipe(new BlockFormat(1, MX_BLOCK, DType.E8M0, true), LAST);
    }

    /** Each scale is rounded up to a power of two, as those of {@link #mxfp8} always are. */
    public Recipe withRoundScales() {
        return new Recipe(new BlockFormat(blockRows(), blockColumns(), scaleType(), true), dimension);
    }

    /** Lays blocks of one row along another dimension instead of the last. A negative one counts from the end. */
    public Recipe along(int axis) {
        if (blockRows() != 1) {
            throw new IllegalArgumentException("only a block of one row can be laid along a dimension, but this is "
                    + this + "; use fp8(1, length)");
        }
        return new Recipe(format, axis);
    }

    /** The height of a block, or {@link #WHOLE}. */
    public int blockRows() {
        return format.rows();
    }

    /** Its length, or {@link #WHOLE}. */
    public int blockColumns() {
        return format.columns();
    }

    /** The dimension that a block's columns lie along: -1, unless {@link #along} has changed it. */
    public int dimension() {
        return dimension;
    }

    /** FP32, or E8M0. */
    public DType scaleType() {
        return format.scaleType();
    }

    /** Whether every scale is a power of two. */
    public boolean roundsScales() {
        return format.powerOfTwo();
    }

    /** The shape of a tensor's scales, when they are row-major. */
    public long[] scaleShape(long... shape) {
        Require.nonNull(shape, "shape");
        int axis = dimension() < 0 ? shape.length + dimension() : dimension();
        if (axis < 0 || axis >= shape.length) {
            throw new IllegalArgumentException(
                    this + " needs dimension " + dimension() + ", which shape " + Arrays.toString(shape) + " lacks");
        }
        return format.scaleShape(shape, axis);
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Recipe that && format.equals(that.format) && dimension == that.dimension;
    }

    @Override
    public int hashCode() {
        return Objects.hash(format, dimension);
    }

    @Override
    public String toString() {
        String block = nameOf(blockRows()) + "x" + nameOf(blockColumns());
        String name =
                scaleType() == DType.E8M0 ? "mxfp8" : "fp8 " + block + (roundsScales() ? " with round scales" : "");
        return name + (dimension == LAST ? "" : " along dimension " + dimension);
    }

    private static String nameOf(int length) {
        return length == WHOLE ? "all" : Integer.toString(length);
    }
}
