package dev.shunt.checkpoint.internal.convert;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.internal.BlockFormat;
import java.util.List;

/** Cuts a stack of matrices into boxes of whole blocks, small enough to work on in memory. */
final class Pieces {
    /** The most elements in a block, since a piece holds at least one. */
    static final long MAX_BLOCK = 1 << 27;

    private static final long USUAL = 1 << 20;

    // A band of blocks is cut only past this, since the parts take a read for each row.
    private static final long MOST_IN_A_BAND = 1 << 23;

    private final BlockFormat blocks;
    private final BlockFormat uncut;
    private final long matrices;
    private final long rows;
    private final long columns;
    private final long matrixStep;
    private final long rowStep;
    private final long columnStep;

    /**
     * Part of a stack of matrices.
     *
     * @param first the index of its first element in the stack
     * @param pitch the columns of the stack. A box is narrower than that only within one matrix.
     */
    record Box(long first, int matrices, int rows, int columns, long pitch) {
        long elements() {
            return (long) matrices * rows * columns;
        }
    }

    record Piece(Box values, Box scales) {}

    /** A vector is one row. */
    Pieces(List<Long> shape, BlockFormat blocks) {
        this(shape, blocks, blocks);
    }

    private Pieces(List<Long> shape, BlockFormat blocks, BlockFormat uncut) {
        this.blocks = blocks;
        this.uncut = uncut;
        int rowAxis = shape.size() - 2;
        matrices = shape.subList(0, Math.max(rowAxis, 0)).stream().reduce(1L, Math::multiplyExact);
        rows = rowAxis < 0 ? 1 : shape.get(rowAxis);
        columns = shape.get(rowAxis + 1);
        long bandRows = Math.max(1, Math.min(uncut.rows(), rows));
        long band = Math.max(1, bandRows * columns);
        matrixStep = Math.max(1, USUAL / Math.max(1, rows * columns));
        rowStep = Math.max(1, USUAL / band) * uncut.rows();
        columnStep = band <= MOST_IN_A_BAND
                ? Math.max(1, columns)
                : Math.max(1, MOST_IN_A_BAND / bandRows / uncut.columns()) * uncut.columns();
    }

    /** For a tensor whose one scale is known, and which can therefore be cut anywhere. */
    static Pieces ofOneScale(List<Long> shape, BlockFormat whole) {
        long rows = shape.subList(0, shape.size() - 1).stream().reduce(1L, Math::multiplyExact);
        return new Pieces(
                List.of(rows, shape.get(shape.size() - 1)), whole, new BlockFormat(1, 1, whole.scaleType(), false));
    }

    long blockElements() {
        return Math.min(uncut.rows(), rows) * Math.min(uncut.columns(), columns);
    }

    long count() {
        return Sizes.ceilDiv(matrices, matrixStep) * Sizes.ceilDiv(rows, rowStep) * Sizes.ceilDiv(columns, columnStep);
    }

    Piece get(long index) {
        long across = Sizes.ceilDiv(columns, columnStep);
        long down = Sizes.ceilDiv(rows, rowStep);
        long matrix = index / across / down * matrixStep;
        long top = index / across % down * rowStep;
        long left = index % across * columnStep;
        Box values = new Box(
                (matrix * rows + top) * columns + left,
                (int) Math.min(matrixStep, matrices - matrix),
                (int) Math.min(rowStep, rows - top),
                (int) Math.min(columnStep, columns - left),
                columns);
        long scaleRows = Sizes.ceilDiv(rows, blocks.rows());
        long scaleColumns = Sizes.ceilDiv(columns, blocks.columns());
        Box scales = new Box(
                (matrix * scaleRows + top / blocks.rows()) * scaleColumns + left / blocks.columns(),
                values.matrices,
                (int) Sizes.ceilDiv(values.rows, blocks.rows()),
                (int) Sizes.ceilDiv(values.columns, blocks.columns()),
                scaleColumns);
        return new Piece(values, scales);
    }
}
