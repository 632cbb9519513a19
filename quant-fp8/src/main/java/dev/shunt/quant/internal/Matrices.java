package dev.shunt.quant.internal;

import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * The struct that describes a stack of matrices and their scales to a kernel, in {@code quant/matrices.cuh}; and a view
 * of one, for host kernels.
 */
public final class Matrices {
    static final StructLayout STRUCT = new StructLayout("shunt::quant::Matrices");
    private static final int VALUES = STRUCT.int64("values");
    private static final int PAYLOAD = STRUCT.int64("payload");
    private static final int SCALES = STRUCT.int64("scales");
    private static final int MATRIX_STRIDE = STRUCT.int64("matrixStride");
    private static final int ROW_STRIDE = STRUCT.int64("rowStride");
    private static final int COLUMN_STRIDE = STRUCT.int64("columnStride");
    private static final int COUNT = STRUCT.int32("count");
    private static final int ROWS = STRUCT.int32("rows");
    private static final int COLUMNS = STRUCT.int32("columns");
    private static final int TILING = STRUCT.int32("tiling");
    private static final int GIVEN_SCALE = STRUCT.int32("givenScale");

    private final ByteBuffer bytes = ByteBuffer.allocate(STRUCT.bytes()).order(ByteOrder.LITTLE_ENDIAN);

    public Matrices at(long values, long payload, long scales) {
        bytes.putLong(VALUES, values).putLong(PAYLOAD, payload).putLong(SCALES, scales);
        return this;
    }

    public Matrices shape(int count, int rows, int columns) {
        bytes.putInt(COUNT, count).putInt(ROWS, rows).putInt(COLUMNS, columns);
        return this;
    }

    /** Of the scales, in elements. */
    public Matrices strides(long matrix, long row, long column) {
        bytes.putLong(MATRIX_STRIDE, matrix).putLong(ROW_STRIDE, row).putLong(COLUMN_STRIDE, column);
        return this;
    }

    /** One of those of {@link ScaleShapes}. */
    public Matrices tiling(int tiling) {
        bytes.putInt(TILING, tiling);
        return this;
    }

    Matrices givenScale(float scale) {
        bytes.putFloat(GIVEN_SCALE, scale);
        return this;
    }

    Matrices readFrom(ByteBuffer arguments) {
        bytes.put(0, arguments, 0, bytes.capacity());
        return this;
    }

    void writeTo(ByteBuffer arguments) {
        arguments.put(0, bytes, 0, bytes.capacity());
    }

    long values() {
        return bytes.getLong(VALUES);
    }

    long payload() {
        return bytes.getLong(PAYLOAD);
    }

    int count() {
        return bytes.getInt(COUNT);
    }

    int rows() {
        return bytes.getInt(ROWS);
    }

    int columns() {
        return bytes.getInt(COLUMNS);
    }

    long columnStride() {
        return bytes.getLong(COLUMN_STRIDE);
    }

    long indexOf(int matrix, int row, int column) {
        return ((long) matrix * rows() + row) * columns() + column;
    }

    /** The address of the scale of an element's block. */
    long scaleOf(BlockFormat blocks, int matrix, int row, int column) {
        int tiling = bytes.getInt(TILING);
        long index = matrix * bytes.getLong(MATRIX_STRIDE)
                + ScaleShapes.rowOffset(
                        tiling, tiling == ScaleShapes.UNTILED ? row / blocks.rows() : row, bytes.getLong(ROW_STRIDE))
                + ScaleShapes.columnOffset(tiling, column / blocks.columns(), columnStride());
        return bytes.getLong(SCALES) + index * blocks.scaleType().bytes();
    }

    /** For the block whose first element this is. A tiled layout has the scale for each of the block's rows. */
    void storeScale(BlockFormat blocks, int matrix, int top, int left, int stored) {
        int copies = bytes.getInt(TILING) == ScaleShapes.UNTILED ? 1 : Math.min(blocks.rows(), rows() - top);
        for (int row = top; row < top + copies; row++) {
            long address = scaleOf(blocks, matrix, row, left);
            if (blocks.scaleType().bytes() == 1) {
                HostMemory.viewOf(address).put(HostMemory.indexOf(address), (byte) stored);
            } else {
                HostMemory.putInt(address, stored);
            }
        }
    }
}
