package dev.shunt.test.harness.quant;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.util.List;

/** Where a scale lies in one matrix of a tensor of them, as the contract words each layout. */
public record ScaleMatrix(Tensor tensor, ScaleLayout layout) {
    /** The layouts that scales of any type can have. */
    public static final List<ScaleLayout> UNTILED = List.of(ScaleLayout.ROW_MAJOR, ScaleLayout.COLUMN_MAJOR);
    /** Those for scales of one byte. */
    public static final List<ScaleLayout> TILED = List.of(ScaleLayout.PACKED_COLUMN_MAJOR, ScaleLayout.SWIZZLED_128X4);

    public boolean isTiled() {
        return TILED.contains(layout);
    }

    public int scaleBytes() {
        return isTiled() ? 1 : tensor.dtype().bytes();
    }

    public int bytes() {
        return Math.toIntExact(
                tensor.size(tensor.dimensions() - 2) * width() * tensor.dtype().bytes());
    }

    /** In bytes. */
    public int offsetOf(int row, int column) {
        return scaleBytes()
                * switch (layout) {
                    case ROW_MAJOR -> row * width() + column;
                    case COLUMN_MAJOR -> column * width() + row;
                    case PACKED_COLUMN_MAJOR -> (column / 4 * width() + row) * 4 + column % 4;
                    case SWIZZLED_128X4 ->
                        row / 128 * 128 * width() + column / 4 * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
                };
    }

    /**
     * Writes all the matrices of a payload's scales into the tensor's bytes, from their row-major order.
     *
     * @param rows of each matrix of the payload, each of which has scales if the layout is tiled
     */
    public byte[] arrange(byte[] rowMajor, long[] lengths, long rows, int blockRows, byte[] bytes) {
        if (layout == ScaleLayout.ROW_MAJOR) {
            return rowMajor;
        }
        int down = (int) lengths[lengths.length - 2];
        int across = (int) lengths[lengths.length - 1];
        for (int index = 0; index < rowMajor.length / scaleBytes(); index++) {
            int block = index / across % down;
            long first = isTiled() ? (long) block * blockRows : block;
            for (long row = first; row < (isTiled() ? Math.min(rows, first + blockRows) : first + 1); row++) {
                int place = index / across / down * bytes() + offsetOf((int) row, index % across);
                System.arraycopy(rowMajor, index * scaleBytes(), bytes, place, scaleBytes());
            }
        }
        return bytes;
    }

    /** The smallest shape for the scales of a payload. */
    public static long[] shapeFor(ScaleLayout layout, DType type, Recipe recipe, long[] shape) {
        long[] rowMajor = recipe.scaleShape(shape);
        if (TILED.contains(layout)) {
            rowMajor[shape.length - 2] = shape[shape.length - 2];
        }
        return layout.shapeFor(type, rowMajor);
    }

    private int width() {
        return (int) tensor.size(tensor.dimensions() - 1);
    }
}
