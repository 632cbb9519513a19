package dev.shunt.device.internal.host;

import com.sun.jna.Function;
import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import dev.shunt.device.DType;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.DenseTensor;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * The two structs in which {@code dlpack.h} hands a tensor over.
 *
 * <pre>
 * versioned: | major (4) | minor (4) | context | deleter | flags | DLTensor |
 * legacy:    | DLTensor | context | deleter |
 * DLTensor:  | data | device type (4) | device (4) | dimensions (4) | type (4) | shape | strides | byte offset |
 * </pre>
 */
public enum ManagedTensors {
    VERSIONED(32, 16),
    LEGACY(0, 56);

    private static final int MOST_BYTES = 80;
    private static final int MAJOR = 1;
    private static final int MINOR = 1;

    private static final int DEVICE_TYPE = 8;
    private static final int DEVICE = 12;
    private static final int DIMENSIONS = 16;
    private static final int TYPE = 20;
    private static final int SHAPE = 24;
    private static final int STRIDES = 32;
    private static final int BYTE_OFFSET = 40;

    private static final int CPU = 1;
    private static final int CUDA = 2;
    private static final int CUDA_HOST = 3;
    private static final int CUDA_MANAGED = 13;

    private final int tensorOffset;
    private final int deleterOffset;

    ManagedTensors(int tensorOffset, int deleterOffset) {
        this.tensorOffset = tensorOffset;
        this.deleterOffset = deleterOffset;
    }

    public DenseTensor adopt(long managed) {
        checkPointer("a managed tensor", managed);
        if (this == VERSIONED && HostMemory.getInt(managed) != MAJOR) {
            throw new IllegalArgumentException("Shunt reads DLPack " + MAJOR + ".x, but this tensor's major version is "
                    + HostMemory.getInt(managed) + "; if it is from a capsule named dltensor, use adoptLegacy");
        }
        long tensor = managed + tensorOffset;
        int device = HostMemory.getInt(tensor + DEVICE_TYPE);
        if (!List.of(CPU, CUDA, CUDA_HOST, CUDA_MANAGED).contains(device)) {
            throw new IllegalArgumentException(
                    "a DLPack tensor must be on the host or a CUDA device, but its device type is " + device
                            + "; move it");
        }
        long[] shape = readLongs(tensor, SHAPE);
        checkDense(tensor, shape);
        long address = HostMemory.getLong(tensor) + HostMemory.getLong(tensor + BYTE_OFFSET);
        long deleter = HostMemory.getLong(managed + deleterOffset);
        return DenseTensor.adopting(
                address, () -> call(deleter, managed), dtypeOf(HostMemory.getInt(tensor + TYPE)), shape);
    }

    /** All in one block, whose deleter is C's {@code free}: a consumer may call that from any thread, at any time. */
    public long export(DenseTensor source, Backend device) {
        if (source.isClosed() || !source.isReachedBy(device)) {
            throw new IllegalArgumentException(
                    "DLPack needs an open tensor in the memory of " + device + ", but " + source + " is not one");
        }
        long[] shape = source.shape();
        long bytes = MOST_BYTES + 2L * shape.length * Long.BYTES;
        long managed = Native.malloc(bytes);
        if (managed == 0) {
            throw new ShuntException("out of host memory: cannot describe " + source);
        }
        HostMemory.clear(managed, bytes);
        if (this == VERSIONED) {
            HostMemory.putInt(managed, MAJOR);
            HostMemory.putInt(managed + Integer.BYTES, MINOR);
        }
        HostMemory.putLong(
                managed + deleterOffset,
                Pointer.nativeValue(NativeLibrary.getProcess().getFunction("free")));

        long tensor = managed + tensorOffset;
        HostMemory.putLong(tensor, source.address());
        HostMemory.putInt(tensor + DEVICE_TYPE, device.isCuda() ? CUDA : CPU);
        HostMemory.putInt(tensor + DEVICE, device.ordinal());
        HostMemory.putInt(tensor + DIMENSIONS, shape.length);
        HostMemory.putInt(tensor + TYPE, typeOf(source.dtype()));
        writeLongs(tensor + SHAPE, managed + MOST_BYTES, shape);
        writeLongs(tensor + STRIDES, managed + MOST_BYTES + (long) shape.length * Long.BYTES, stridesOf(shape));
        return managed;
    }

    private static void call(long deleter, long managed) {
        if (deleter != 0) {
            Function.getFunction(new Pointer(deleter)).invokeVoid(new Object[] {new Pointer(managed)});
        }
    }

    private static void checkDense(long tensor, long[] shape) {
        if (HostMemory.getLong(tensor + STRIDES) == 0 || Arrays.stream(shape).anyMatch(length -> length == 0)) {
            return;
        }
        long[] strides = readLongs(tensor, STRIDES);
        long[] dense = stridesOf(shape);
        if (IntStream.range(0, shape.length).anyMatch(index -> shape[index] != 1 && strides[index] != dense[index])) {
            throw new IllegalArgumentException(
                    "a DLPack tensor must be dense and row-major, but shape " + Arrays.toString(shape) + " has strides "
                            + Arrays.toString(strides) + "; make it contiguous first");
        }
    }

    private static long[] stridesOf(long[] shape) {
        long[] strides = new long[shape.length];
        for (int index = shape.length - 1; index >= 0; index--) {
            strides[index] = index == shape.length - 1 ? 1 : strides[index + 1] * shape[index + 1];
        }
        return strides;
    }

    private static long[] readLongs(long tensor, int field) {
        int count = HostMemory.getInt(tensor + DIMENSIONS);
        if (count < 0 || count > DenseTensor.MAX_DIMENSIONS) {
            throw new IllegalArgumentException("a tensor has at most " + DenseTensor.MAX_DIMENSIONS
                    + " dimensions, but this DLPack tensor has " + count);
        }
        long first = HostMemory.getLong(tensor + field);
        if (count > 0) {
            checkPointer("a DLPack tensor's shape and strides", first);
        }
        return LongStream.range(0, count)
                .map(index -> HostMemory.getLong(first + index * Long.BYTES))
                .toArray();
    }

    private static void writeLongs(long field, long first, long[] values) {
        HostMemory.putLong(field, first);
        IntStream.range(0, values.length)
                .forEach(index -> HostMemory.putLong(first + (long) index * Long.BYTES, values[index]));
    }

    private static void checkPointer(String name, long address) {
        if (!HostMemory.isAddressable(address, MOST_BYTES) || address % Long.BYTES != 0) {
            throw new IllegalArgumentException(name + " cannot be at address 0x" + Long.toHexString(address));
        }
    }

    private static DType dtypeOf(int type) {
        return Arrays.stream(DType.values())
                .filter(dtype -> typeOf(dtype) == type)
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException(
                        "Shunt has no type for DLPack's code " + (type & 0xff) + " with " + ((type >> 8) & 0xff)
                                + " bits and " + (type >>> 16) + " lanes; view the tensor as bytes"));
    }

    /** A {@code DLDataType}: | code (1) | bits (1) | lanes (2) |. */
    private static int typeOf(DType dtype) {
        int code =
                switch (dtype) {
                    case INT8, INT16, INT32, INT64 -> 0;
                    case UINT8, UINT16, UINT32, UINT64 -> 1;
                    case FP16, FP32, FP64 -> 2;
                    case BF16 -> 4;
                    case BOOL -> 6;
                    case E4M3 -> 10;
                    case E5M2 -> 12;
                    case E8M0 -> 14;
                    case FP4X2 -> 17;
                };
        int lanes = dtype == DType.FP4X2 ? 2 : 1;
        return code | ((dtype.bytes() * Byte.SIZE / lanes) << 8) | (lanes << 16);
    }
}
