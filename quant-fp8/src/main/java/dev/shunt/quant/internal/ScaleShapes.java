package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.util.Arrays;
import java.util.List;

/**
 * Checks a tensor of scales against the shape that they have when row-major, and finds a scale in it, allocating
 * nothing. The device half is {@code quant/scale_layout.cuh}.
 */
public final class ScaleShapes {
    public static final int UNTILED = 0;
    public static final int PACKED = 1;
    public static final int SWIZZLED = 2;
    public static final List<Fact> FACTS =
            List.of(new Fact("shunt::quant::kPacked", PACKED), new Fact("shunt::quant::kSwizzled", SWIZZLED));

    /** In a tiled layout, this many neighbouring scales of a row are a word. */
    public static final int PER_WORD = 4;
    /** The rows of a swizzled tile. */
    public static final int TILE_ROWS = 128;
    /** Those of its rows that are evenly spaced. */
    public static final int RUN_ROWS = 32;

    // What the stride of column-major scales is a multiple of.
    private static final int STRIDE_BYTES = 16;

    private ScaleShapes() {}

    public static int tilingOf(ScaleLayout layout) {
        return switch (layout) {
            case ROW_MAJOR, COLUMN_MAJOR -> UNTILED;
            case PACKED_COLUMN_MAJOR -> PACKED;
            case SWIZZLED_128X4 -> SWIZZLED;
        };
    }

    public static boolean isTiled(ScaleLayout layout) {
        return tilingOf(layout) != UNTILED;
    }

    public static String nameOf(ScaleLayout layout) {
        return switch (layout) {
            case ROW_MAJOR -> "row-major";
            case COLUMN_MAJOR -> "column-major";
            case PACKED_COLUMN_MAJOR -> "packed";
            case SWIZZLED_128X4 -> "swizzled";
        };
    }

    /** Refuses a layout that a recipe's blocks cannot have in a tensor of this many dimensions. */
    public static void checkSuits(ScaleLayout layout, Recipe recipe, int dimensions) {
        if (!isTiled(layout)) {
            return;
        }
        if (recipe.dimension() != -1 && recipe.dimension() != dimensions - 1) {
            throw new IllegalArgumentException(layout + " is for blocks along the last dimension, but the recipe is "
                    + recipe + "; use ROW_MAJOR");
        }
        if (layout == ScaleLayout.SWIZZLED_128X4 && recipe.blockRows() != 1) {
            throw new IllegalArgumentException(
                    layout + " is for blocks of one row, but the recipe is " + recipe + "; use PACKED_COLUMN_MAJOR");
        }
    }

    /** The row-major shape of what a layout holds for a tensor: a tiled one repeats a block's scale for each row. */
    public static long[] heldFor(ScaleLayout layout, Recipe recipe, long[] shape) {
        long[] held = recipe.scaleShape(shape);
        checkSuits(layout, recipe, shape.length);
        if (isTiled(layout) && shape.length > 1) {
            held[shape.length - 2] = shape[shape.length - 2];
        }
        return held;
    }

    /** The last length but one of a tensor that is not row-major. */
    public static long leastHeight(ScaleLayout layout, long rows, long columns) {
        if (layout == ScaleLayout.SWIZZLED_128X4) {
            return Sizes.roundUp(rows, TILE_ROWS);
        }
        return isTiled(layout) ? Sizes.ceilDiv(columns, PER_WORD) : columns;
    }

    /** Its last length. */
    public static long leastWidth(ScaleLayout layout, DType stored, long rows, long columns) {
        return layout == ScaleLayout.SWIZZLED_128X4
                ? Sizes.roundUp(columns, PER_WORD)
                : Sizes.roundUp(rows, STRIDE_BYTES / stored.bytes());
    }

    /**
     * The row-major shape is the first {@code dimensions} of {@code lengths}. Plain bytes do for E8M0, and in the
     * swizzle. There may be room for more rows, unless the layout is row-major.
     */
    public static boolean fits(Tensor scales, ScaleLayout layout, DType type, long[] lengths, int dimensions) {
        int same = layout == ScaleLayout.ROW_MAJOR ? dimensions : dimensions - 2;
        DType stored = layout.typeFor(type);
        boolean bytesDo = stored == DType.E8M0 || layout == ScaleLayout.SWIZZLED_128X4;
        boolean typed = scales.dtype() == stored || (bytesDo && scales.dtype() == DType.UINT8);
        if (!typed || scales.dimensions() != dimensions || same < 0) {
            return false;
        }
        for (int dimension = 0; dimension < same; dimension++) {
            if (scales.size(dimension) != lengths[dimension]) {
                return false;
            }
        }
        if (same == dimensions) {
            return true;
        }
        long room = scales.size(layout == ScaleLayout.SWIZZLED_128X4 ? same : same + 1);
        return room >= lengths[same]
                && scales.size(same) == leastHeight(layout, room, lengths[same + 1])
                && scales.size(same + 1) == leastWidth(layout, stored, room, lengths[same + 1]);
    }

    /** For an error: what would have fitted. */
    public static String describe(ScaleLayout layout, DType type, long[] lengths, int dimensions) {
        String least =
                layout.typeFor(type) + Arrays.toString(layout.shapeFor(type, Arrays.copyOf(lengths, dimensions)));
        return switch (layout) {
            case ROW_MAJOR -> least;
            case SWIZZLED_128X4 -> least + " (swizzled; the rows may be more, in steps of " + TILE_ROWS + ")";
            default ->
                least + " (" + nameOf(layout) + "; the last length may be more, in steps of " + STRIDE_BYTES
                        + " bytes)";
        };
    }

    /** In scales, as the next four are. */
    public static long rowStride(Tensor scales, ScaleLayout layout) {
        return switch (layout) {
            case ROW_MAJOR, SWIZZLED_128X4 -> widthOf(scales);
            case COLUMN_MAJOR -> 1;
            case PACKED_COLUMN_MAJOR -> PER_WORD;
        };
    }

    /** In a tiled layout, from word to word. */
    public static long columnStride(Tensor scales, ScaleLayout layout) {
        return switch (layout) {
            case ROW_MAJOR -> 1;
            case COLUMN_MAJOR -> widthOf(scales);
            case PACKED_COLUMN_MAJOR -> widthOf(scales) * PER_WORD;
            case SWIZZLED_128X4 -> TILE_ROWS * PER_WORD;
        };
    }

    public static long matrixStride(Tensor scales, ScaleLayout layout) {
        long height = scales.dimensions() == 1 ? 1 : scales.size(scales.dimensions() - 2);
        return height * widthOf(scales) * (layout == ScaleLayout.PACKED_COLUMN_MAJOR ? PER_WORD : 1);
    }

    public static long rowOffset(int tiling, long row, long rowStride) {
        if (tiling != SWIZZLED) {
            return row * rowStride;
        }
        long inTile = row % RUN_ROWS * (TILE_ROWS / RUN_ROWS) + row % TILE_ROWS / RUN_ROWS;
        return row / TILE_ROWS * TILE_ROWS * rowStride + inTile * PER_WORD;
    }

    public static long columnOffset(int tiling, long column, long columnStride) {
        return tiling == UNTILED ? column * columnStride : column / PER_WORD * columnStride + column % PER_WORD;
    }

    /**
     * A tensor for scales of a row-major shape. In a tiled layout it is zeroed, since matrix kernels read its padding.
     */
    public static Tensor allocate(Backend device, ScaleLayout layout, DType type, long[] rowMajor) {
        try (Cleanup onFailure = new Cleanup()) {
            Tensor scales = onFailure.add(
                    device.allocate(layout.typeFor(type), layout.shapeFor(type, rowMajor)), Tensor::close);
            if (isTiled(layout) && scales.bytes() > 0) {
                device.fill(scales.address(), scales.bytes(), (byte) 0);
            }
            onFailure.transfer();
            return scales;
        }
    }

    private static long widthOf(Tensor scales) {
        return scales.size(scales.dimensions() - 1);
    }
}
