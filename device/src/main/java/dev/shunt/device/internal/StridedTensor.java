package dev.shunt.device.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Objects;
import java.util.function.BiConsumer;

/** Some columns of a matrix of two or more rows. */
public final class StridedTensor implements Tensor {
    // From its first element to its last.
    private final DenseTensor extent;
    private final long rows;
    private final long columns;
    private final long stride;

    private StridedTensor(DenseTensor extent, long rows, long columns, long stride) {
        this.extent = extent;
        this.rows = rows;
        this.columns = columns;
        this.stride = stride;
    }

    /** A view of {@code memory}, in its elements. It is dense if it can be. */
    static Tensor of(DenseTensor memory, long first, long rows, long columns, long stride) {
        if (rows < 2 || columns == 0 || columns == stride) {
            return memory.viewFrom(first, rows, columns);
        }
        return new StridedTensor(memory.viewFrom(first, (rows - 1) * stride + columns), rows, columns, stride);
    }

    static void checkColumns(Tensor tensor, long from, long to) {
        if (tensor.dimensions() != 2 || from < 0 || from > to || to > tensor.size(1)) {
            throw new IllegalArgumentException(
                    "sliceColumns needs a matrix that has columns [" + from + ", " + to + "), but got " + tensor);
        }
    }

    /** All the memory that any tensor spans. */
    public static DenseTensor extentOf(Tensor tensor) {
        return tensor instanceof StridedTensor strided ? strided.extent : DenseTensor.of(tensor);
    }

    /** From one row of any matrix to the next. */
    public static long strideBytesOf(Tensor matrix) {
        return (matrix instanceof StridedTensor strided ? strided.stride : matrix.size(1))
                * matrix.dtype().bytes();
    }

    @Override
    public long address() {
        return extent.address();
    }

    @Override
    public DType dtype() {
        return extent.dtype();
    }

    @Override
    public int dimensions() {
        return 2;
    }

    @Override
    public long size(int dimension) {
        return Objects.checkIndex(dimension, 2) == 0 ? rows : columns;
    }

    @Override
    public long[] shape() {
        return new long[] {rows, columns};
    }

    @Override
    public long bytes() {
        return rows * columns * dtype().bytes();
    }

    @Override
    public Tensor slice(long from, long to) {
        if (from < 0 || from > to || to > rows) {
            throw new IllegalArgumentException("[" + from + ", " + to + ") is outside the first dimension of " + this);
        }
        return of(extent, from * stride, to - from, columns, stride);
    }

    @Override
    public Tensor sliceColumns(long from, long to) {
        checkColumns(this, from, to);
        return of(extent, from, rows, to - from, stride);
    }

    @Override
    public void copyFrom(ByteBuffer source, Stream stream) {
        forEachRow(Require.nonNull(source, "source"), (row, bytes) -> row.copyFrom(bytes, stream));
    }

    @Override
    public void copyTo(ByteBuffer target, Stream stream) {
        forEachRow(Require.nonNull(target, "target"), (row, bytes) -> row.copyTo(bytes, stream));
    }

    private void forEachRow(ByteBuffer buffer, BiConsumer<Tensor, ByteBuffer> copy) {
        DenseTensor.checkRemaining(this, buffer);
        int rowBytes = (int) (bytes() / rows);
        for (int row = 0; row < rows; row++) {
            copy.accept(slice(row, row + 1L), buffer.slice(buffer.position() + row * rowBytes, rowBytes));
        }
    }

    @Override
    public void close() {}

    @Override
    public String toString() {
        return dtype() + Arrays.toString(shape()) + " with a row stride of " + stride;
    }
}
