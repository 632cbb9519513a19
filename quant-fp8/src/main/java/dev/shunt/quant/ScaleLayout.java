package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.ScaleShapes;
import java.util.Arrays;

/** How the scales of a matrix lie in memory. Any dimensions before the last two come first, in every layout. */
public enum ScaleLayout {
    /** {@code [..., rows, columns]}. */
    ROW_MAJOR,
    /**
     * {@code [..., columns, stride]}, as FP8 matrix kernels want. The stride is at least the rows, and a multiple of 16
     * bytes. What lies past the rows is never touched.
     */
    COLUMN_MAJOR,
    /**
     * For scales of one byte, as DeepGEMM wants them on Blackwell: column-major INT32, {@code [..., ceil(columns / 4),
     * stride]}, each word holding four of a row's scales, the first in its lowest byte. Every row of the payload has
     * scales, even if a block is taller.
     */
    PACKED_COLUMN_MAJOR,
    /**
     * For scales of one byte and blocks of one row, as cuBLAS, CUTLASS and FlashInfer want them. The tensor's rows are
     * padded to a multiple of 128 and its columns to P, a multiple of 4. The scale of row m and column c is at {@code m
     * / 128 * 128 * P + c / 4 * 512 + m % 32 * 16 + m % 128 / 32 * 4 + c % 4}.
     */
    SWIZZLED_128X4;

    /** The type of a tensor that holds scales of this type. */
    public DType typeFor(DType scaleType) {
        Require.nonNull(scaleType, "scaleType");
        if (ScaleShapes.isTiled(this) && scaleType.bytes() != 1) {
            throw new IllegalArgumentException(this + " is for scales of one byte, but these are " + scaleType
                    + "; use COLUMN_MAJOR, or a recipe such as fp8(1, 128).withE8m0Scales()");
        }
        return this == PACKED_COLUMN_MAJOR ? DType.INT32 : scaleType;
    }

    /** The shape of the smallest tensor that holds scales of this row-major shape. */
    public long[] shapeFor(DType scaleType, long... rowMajor) {
        DType stored = typeFor(scaleType);
        long[] shape = Require.nonNull(rowMajor, "rowMajor").clone();
        if (this == ROW_MAJOR) {
            return shape;
        }
        int last = shape.length - 1;
        if (last < 1) {
            throw new IllegalArgumentException(ScaleShapes.nameOf(this)
                    + " scales need two dimensions, but the shape is " + Arrays.toString(shape) + "; use ROW_MAJOR");
        }
        shape[last - 1] = ScaleShapes.leastHeight(this, rowMajor[last - 1], rowMajor[last]);
        shape[last] = ScaleShapes.leastWidth(this, stored, rowMajor[last - 1], rowMajor[last]);
        return shape;
    }
}
