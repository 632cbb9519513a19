package dev.shunt.io;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.internal.Require;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.ForeignAllocation;
import org.apache.arrow.vector.ExtensionTypeVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.ipc.message.ArrowFieldNode;

/**
 * Sees Apache Arrow vectors as tensors on the host, and the reverse, with no copy of their elements. No call is
 * collective, synchronizes or enqueues work.
 *
 * <p>Arrow has no BF16, FP8, FP4 or byte-sized boolean. Those are unsigned integers of their size, with the {@link
 * DType}'s name under {@code shunt.dtype} in the field's metadata.
 */
public final class ArrowTensors {
    private ArrowTensors() {}

    /**
     * A tensor {@code [rows, ...]} over a vector of fixed-size lists, which may be nested, of fixed-shape tensors, or
     * of plain numbers. It borrows the memory: keep the vector open and unchanged in size. A fixed-shape tensor's
     * dimensions are in the order of its memory, whatever its permutation.
     *
     * @throws IllegalArgumentException for any other vector, and for one with nulls
     */
    public static Tensor view(FieldVector vector) {
        Require.nonNull(vector, "vector");
        List<Long> shape = new ArrayList<>(List.of((long) vector.getValueCount()));
        FieldVector level = storageOf(vector);
        while (level instanceof FixedSizeListVector lists) {
            shape.add((long) lists.getListSize());
            level = storageOf(lists.getDataVector());
        }
        DType dtype = ArrowFields.dtypeOf(vector.getField(), level.getField().getType());
        long[] lengths = ArrowFields.shapeOf(vector.getField(), shape);
        if (level.getDataBuffer().capacity() < DenseTensor.bytesOf(dtype, lengths)) {
            throw new IllegalArgumentException("vector '" + vector.getName() + "' holds fewer elements than its shape "
                    + Arrays.toString(lengths) + "; call setValueCount once it is filled");
        }
        return Tensor.wrap(level.getDataBufferAddress(), dtype, lengths);
    }

    /**
     * A vector over a host tensor's memory: of numbers for one dimension, of fixed-size lists for two, and of {@code
     * arrow.fixed_shape_tensor} for more. Keep the tensor open until the vector is closed. Only the validity bits are
     * allocated, though {@code allocator} counts the elements too.
     */
    public static FieldVector vectorOf(String name, Tensor tensor, BufferAllocator allocator) {
        Require.nonNull(name, "name");
        Require.nonNull(tensor, "tensor");
        Require.nonNull(allocator, "allocator");
        long elements = tensor.bytes() / tensor.dtype().bytes();
        DenseTensor dense = DenseTensor.of(tensor);
        if (dense.isClosed() || !dense.isReachedBy(Backend.of(Device.cpu()))) {
            throw new IllegalArgumentException(
                    "Arrow needs an open tensor in host memory, but " + tensor + " is not one");
        }
        if (tensor.dimensions() == 0 || Math.max(elements, tensor.size(0)) > Integer.MAX_VALUE) {
            throw new IllegalArgumentException("an Arrow vector has at least one dimension and at most "
                    + Integer.MAX_VALUE + " elements, but got " + tensor + "; slice it");
        }
        FieldVector vector = ArrowFields.fieldOf(name, tensor).createVector(allocator);
        FieldVector numbers = vector;
        try (ArrowBuf data = allocator.wrapForeignAllocation(new Borrowed(tensor))) {
            if (vector instanceof FixedSizeListVector lists) {
                lists.loadFieldBuffers(new ArrowFieldNode(tensor.size(0), 0), List.of(allocator.getEmpty()));
                numbers = lists.getDataVector();
            }
            numbers.loadFieldBuffers(new ArrowFieldNode(elements, 0), List.of(allocator.getEmpty(), data));
            return vector;
        } catch (RuntimeException e) {
            vector.close();
            throw e;
        }
    }

    private static FieldVector storageOf(FieldVector vector) {
        FieldVector storage =
                vector instanceof ExtensionTypeVector<?> extension ? extension.getUnderlyingVector() : vector;
        if (storage.getNullCount() > 0) {
            throw new IllegalArgumentException("a tensor has no nulls, but vector '" + vector.getName() + "' has "
                    + storage.getNullCount() + "; fill or drop them");
        }
        return storage;
    }

    private static final class Borrowed extends ForeignAllocation {
        private final Tensor tensor;

        Borrowed(Tensor tensor) {
            super(tensor.bytes(), tensor.address());
            this.tensor = tensor;
        }

        @Override
        @SuppressWarnings("ReachabilityFenceUsage") // it only holds the tensor
        protected void release0() {
            Reference.reachabilityFence(tensor); // which may be all that holds a wrapped buffer
        }
    }
}
