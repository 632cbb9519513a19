package dev.shunt.device.internal.host;

import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.bytedeco.javacpp.Pointer;

/**
 * Tensors over memory that a Java object owns. Each holds that object, so that the collector cannot free the memory.
 */
public final class BorrowedTensors {
    private BorrowedTensors() {}

    public static DenseTensor of(ByteBuffer buffer, DType dtype, long[] shape) {
        if (!buffer.isDirect() || buffer.isReadOnly()) {
            throw new IllegalArgumentException("a tensor needs a direct, writable buffer, but this one is "
                    + (buffer.isDirect() ? "read-only" : "on the heap") + "; use allocateDirect, or Tensor.copyFrom");
        }
        long bytes = DenseTensor.bytesOf(dtype, shape);
        if (buffer.remaining() != bytes) {
            throw new IllegalArgumentException(dtype + Arrays.toString(shape) + " has " + bytes
                    + " bytes, but the buffer has " + buffer.remaining() + " remaining; set its limit");
        }
        return holding(buffer, new Pointer(buffer.slice()).address(), dtype, shape);
    }

    public static DenseTensor of(Pointer pointer, DType dtype, long[] shape) {
        long bytes = DenseTensor.bytesOf(dtype, shape);
        // A limit of 0 means that JavaCPP does not know the size.
        long remaining = (pointer.limit() - pointer.position()) * pointer.sizeof();
        if (pointer.limit() > 0 && remaining < bytes) {
            throw new IllegalArgumentException(dtype + Arrays.toString(shape) + " has " + bytes
                    + " bytes, but the pointer has " + remaining + " before its limit; use a smaller shape");
        }
        return holding(pointer, pointer.address() + pointer.position() * pointer.sizeof(), dtype, shape);
    }

    @SuppressWarnings("ReachabilityFenceUsage") // it only makes the lambda hold the owner
    private static DenseTensor holding(Object owner, long address, DType dtype, long[] shape) {
        return DenseTensor.adopting(address, () -> Reference.reachabilityFence(owner), dtype, shape);
    }
}
