package dev.shunt.device;

import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.StridedTensor;
import dev.shunt.device.internal.host.BorrowedTensors;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import org.bytedeco.javacpp.Pointer;

/** A row-major array in the memory of a device. It is dense, unless it comes from {@link #sliceColumns}. */
public sealed interface Tensor extends AutoCloseable permits DenseTensor, StridedTensor {
    /**
     * Borrows memory from any framework. It must stay valid while work that uses it is pending, and be aligned to
     * one element. An empty tensor may have address 0.
     */
    static Tensor wrap(long address, DType dtype, long... shape) {
        Require.nonNull(dtype, "dtype");
        Require.nonNull(shape, "shape");
        return DenseTensor.borrowing(address, dtype, shape);
    }

    /**
     * Borrows the remaining bytes of a direct buffer, which must be as many as the tensor has, and keeps the buffer
     * reachable. They are taken as little-endian, whatever the buffer's order.
     */
    static Tensor wrap(ByteBuffer buffer, DType dtype, long... shape) {
        Require.nonNull(buffer, "buffer");
        Require.nonNull(dtype, "dtype");
        Require.nonNull(shape, "shape");
        return BorrowedTensors.of(buffer, dtype, shape);
    }

    /** Borrows the memory at a JavaCPP pointer's position, on any device, and keeps the pointer reachable. */
    static Tensor wrap(Pointer pointer, DType dtype, long... shape) {
        Require.nonNull(pointer, "pointer");
        Require.nonNull(dtype, "dtype");
        Require.nonNull(shape, "shape");
        return BorrowedTensors.of(pointer, dtype, shape);
    }

    /** Of the first element, in the device's memory. */
    long address();

    /** The type of the elements. */
    DType dtype();

    /** The number of dimensions. */
    int dimensions();

    /** The length of one dimension. */
    long size(int dimension);

    /** A copy of the shape. */
    long[] shape();

    /** Of all the elements. */
    long bytes();

    /** A view of indices {@code [from, to)} of the first dimension. Make views at set-up: this allocates an object. */
    Tensor slice(long from, long to);

    /**
     * A view of columns {@code [from, to)} of a matrix, whose rows keep their stride. Such a view may be the tokens of
     * a dispatch, and may be copied; other calls refuse it. For another framework's strided tensor, wrap
     * {@code [rows, stride]} at its address, and slice that from 0.
     */
    Tensor sliceColumns(long from, long to);

    /**
     * Fills the tensor from the remaining bytes of {@code source}, which must be as many, after the work now on
     * {@code stream}. It leaves the buffer's position alone.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    void copyFrom(ByteBuffer source, Stream stream);

    /**
     * The reverse of {@link #copyFrom}, under the same rules.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    void copyTo(ByteBuffer target, Stream stream);

    /**
     * If Shunt allocated the memory for this tensor, closes its views too, and frees it once no call is using it.
     * Slices and wrapped memory are left to their owners.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();
}
