package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.BlockFormat;
import java.util.Arrays;
import java.util.Objects;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * How a tensor becomes a payload of E4M3 or FP4, with a scale for each block. Blocks are laid from index 0, and the
 * last may be partial. Immutable.
 */
public final class Recipe {
    /** The length of a block that spans its dimension: {@code fp8(1, WHOLE)} has a scale for each row. */
    public static final int WHOLE = Integer.MAX_VALUE;

    private static final int MX_BLOCK = 32;
    private static final int LAST = -1;
    // Within these, every reciprocal and quotient that a kernel needs is a normal number.
    private static final float LEAST_GIVEN_SCALE = 1e-20f;
    private static final float GREATEST_GIVEN_SCALE = 1e20f;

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

    /**
     * FP4, two values a byte, with an E4M3 scale for each 16 elements of a row. A value is payload times scale, divided
     * by the global scale.
     *
     * @param globalScale usually 2688 over the greatest magnitude that the tensor can have
     */
    public static Recipe nvfp4(float globalScale) {
        return new Recipe(BlockFormat.nvfp4(checkGiven(globalScale)), LAST);
    }

    /**
     * An FP32 scale for each row, with the arithmetic of vLLM. That of {@code fp8(1, WHOLE)} can differ in a last bit.
     */
    public static Recipe fp8PerToken() {
        return new Recipe(BlockFormat.PER_TOKEN, LAST);
    }

    /** This scale for every row, whatever the values are. Those beyond 448 times it saturate. */
    public static Recipe fp8PerTensor(float scale) {
        return new Recipe(BlockFormat.perTensor(checkGiven(scale)), LAST);
    }

    private static float checkGiven(float scale) {
        if (!(scale >= LEAST_GIVEN_SCALE && scale <= GREATEST_GIVEN_SCALE)) {
            throw new IllegalArgumentException("a given scale must be from " + LEAST_GIVEN_SCALE + " to "
                    + GREATEST_GIVEN_SCALE + ", but is " + scale);
        }
        return scale;
    }

    /** Each scale is rounded up to a power of two, as those of {@link #mxfp8} always are. */
    public Recipe withRoundScales() {
        return withPowersOfTwo("withRoundScales", scaleType());
    }

    /** The same, and each is stored as one E8M0 byte, which DeepGEMM calls UE8M0. */
    public Recipe withE8m0Scales() {
        return withPowersOfTwo("withE8m0Scales", DType.E8M0);
    }

    private Recipe withPowersOfTwo(String call, DType type) {
        checkHasBlocks(call);
        return new Recipe(new BlockFormat(blockRows(), blockColumns(), type, true), dimension);
    }

    private void checkHasBlocks(String call) {
        if (format.rule() != BlockFormat.Rule.BLOCKS) {
            throw new IllegalArgumentException(
                    call + " is for fp8(rows, columns) and mxfp8(), but this is " + this + "; use one of those");
        }
    }

    /** Lays blocks of one row along another dimension instead of the last. A negative one counts from the end. */
    public Recipe along(int axis) {
        checkHasBlocks("along");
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

    /** E4M3, or {@link DType#FP4X2}, whose last dimension is half as long as the values'. */
    public DType payloadType() {
        return format.payloadType();
    }

    /** That of {@link #nvfp4} or {@link #fp8PerTensor}. */
    public Optional<Float> givenScale() {
        return format.givenScale() == 0 ? Optional.empty() : Optional.of(format.givenScale());
    }

    /** FP32, E8M0 or E4M3. */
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
        String name =
                switch (format.rule()) {
                    case BLOCKS -> nameOfBlocks();
                    case PER_TOKEN -> "fp8 per token";
                    case PER_TENSOR -> "fp8 with the scale " + format.givenScale();
                    case NVFP4 -> "nvfp4 with the global scale " + format.givenScale();
                };
        return name + (dimension == LAST ? "" : " along dimension " + dimension);
    }

    private String nameOfBlocks() {
        if (format.equals(mxfp8().format)) {
            return "mxfp8";
        }
        String scales = scaleType() == DType.E8M0 ? " with E8M0 scales" : roundsScales() ? " with round scales" : "";
        return "fp8 " + nameOf(blockRows()) + "x" + nameOf(blockColumns()) + scales;
    }

    private static String nameOf(int length) {
        return length == WHOLE ? "all" : Integer.toString(length);
    }
}
