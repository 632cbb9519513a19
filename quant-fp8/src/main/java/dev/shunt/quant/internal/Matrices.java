package dev.shunt.quant.internal;

import dev.shunt.device.internal.StructLayout;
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
        long index = matrix * bytes.getLong(MATRIX_STRIDE)
                + row / blocks.rows() * bytes.getLong(ROW_STRIDE)
                + column / blocks.columns() * columnStride();
        return bytes.getLong(SCALES) + index * blocks.scaleType().bytes();
    }
}
