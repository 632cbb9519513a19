package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.quant.ScaleLayout;
import java.util.Arrays;

/** Checks a tensor of scales against the shape that they have when row-major, allocating nothing. */
public final class ScaleShapes {
    /** What the stride of column-major scales is a multiple of. */
    public static final int STRIDE_BYTES = 16;

    private ScaleShapes() {}

    /** The row-major shape is the first {@code dimensions} of {@code lengths}. Plain bytes do for E8M0. */
    public static boolean fits(Tensor scales, ScaleLayout layout, DType type, long[] lengths, int dimensions) {
        int same = layout == ScaleLayout.ROW_MAJOR ? dimensions : dimensions - 2;
        boolean typed = scales.dtype() == type || (type == DType.E8M0 && scales.dtype() == DType.UINT8);
        if (!typed || scales.dimensions() != dimensions || same < 0) {
            return false;
        }
        for (int dimension = 0; dimension < same; dimension++) {
            if (scales.size(dimension) != lengths[dimension]) {
                return false;
            }
        }
        return same == dimensions
                || (scales.size(same) == lengths[same + 1]
                        && scales.size(same + 1) >= lengths[same]
                        && scales.size(same + 1) * type.bytes() % STRIDE_BYTES == 0);
    }

    /** For an error: what would have fitted. */
    public static String describe(ScaleLayout layout, DType type, long[] lengths, int dimensions) {
        String least = type + Arrays.toString(layout.shapeFor(type, Arrays.copyOf(lengths, dimensions)));
        return layout == ScaleLayout.ROW_MAJOR
                ? least
                : least + " (column-major; the last length may be more, in steps of " + STRIDE_BYTES + " bytes)";
    }

    /** In elements, as the next two are. */
    public static long rowStride(Tensor scales, ScaleLayout layout) {
        return layout == ScaleLayout.ROW_MAJOR ? scales.size(scales.dimensions() - 1) : 1;
    }

    public static long columnStride(Tensor scales, ScaleLayout layout) {
        return layout == ScaleLayout.ROW_MAJOR ? 1 : scales.size(scales.dimensions() - 1);
    }

    public static long matrixStride(Tensor scales) {
        int last = scales.dimensions() - 1;
        return scales.size(last) * (last == 0 ? 1 : scales.size(last - 1));
    }
}
