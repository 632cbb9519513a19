package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.ScaleShapes;
import java.util.Arrays;

/** How the scales of a matrix lie in memory. Any dimensions before the last two come first, in either layout. */
public enum ScaleLayout {
    /** {@code [..., rows, columns]}. */
    ROW_MAJOR,

    /**
     * {@code [..., columns, stride]}, as FP8 matrix kernels want. The stride is at least the rows, and a multiple of 16
     * bytes. What lies past the rows is never touched.
     */
    COLUMN_MAJOR;

    /** The shape of the smallest tensor that holds scales of this row-major shape. */
    public long[] shapeFor(DType scaleType, long... rowMajor) {
        Require.nonNull(scaleType, "scaleType");
        Require.nonNull(rowMajor, "rowMajor");
        long[] shape = rowMajor.clone();
        if (this == COLUMN_MAJOR) {
            int last = shape.length - 1;
            if (last < 1) {
                throw new IllegalArgumentException("column-major scales need two dimensions, but the shape is "
                        + Arrays.toString(shape) + "; use ROW_MAJOR");
            }
            shape[last - 1] = rowMajor[last];
            shape[last] = Sizes.roundUp(rowMajor[last - 1], ScaleShapes.STRIDE_BYTES / scaleType.bytes());
        }
        return shape;
    }
}
