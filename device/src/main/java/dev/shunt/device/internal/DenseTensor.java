package dev.shunt.device.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** Any {@link Tensor} but a {@link StridedTensor}. */
public final class DenseTensor implements Tensor {
    public static final int MAX_DIMENSIONS = 8;

    private final long address;
    private final DType dtype;
    private final long[] shape;
    private final long bytes;

    private final @Nullable Backend home;
    private final Lifetime lifetime;
    private final boolean owns;
    private @Nullable Backend lastReachedBy;

    private DenseTensor(
            long address,
            DType dtype,
            long[] shape,
            @Nullable Lifetime viewed,
            @Nullable Backend home,
            @Nullable Runnable free) {
        this.shape = shape.clone();
        this.bytes = bytesOf(dtype, this.shape);
        this.address = address;
        this.dtype = dtype;
        this.home = home;
        owns = free != null;
        lifetime = viewed == null || owns ? new Lifetime(this, viewed, free) : viewed;
    }

    public static DenseTensor owning(Backend home, long address, Runnable free, DType dtype, long... shape) {
        return new DenseTensor(address, dtype, shape, null, home, free);
    }

    /** Open for as long as {@code viewed} is. */
    public static DenseTensor viewing(Lifetime viewed, long address, DType dtype, long... shape) {
        return new DenseTensor(address, dtype, shape, viewed, null, null);
    }

    /** A view of all of this tensor that can be closed by itself, which runs {@code release}. */
    public DenseTensor closeableView(Backend device, Runnable release) {
        return new DenseTensor(address, dtype, shape, lifetime, device, release);
    }

    public static DenseTensor borrowing(long address, DType dtype, long... shape) {
        return adopting(address, null, dtype, shape);
    }

    /** Another library's memory, on a device that is not known. Closing it runs {@code release}. */
    public static DenseTensor adopting(long address, @Nullable Runnable release, DType dtype, long... shape) {
        DenseTensor tensor = new DenseTensor(address, dtype, shape, null, null, release);
        if (tensor.bytes > 0 && (address <= 0 || address % dtype.bytes() != 0 || address + tensor.bytes < 0)) {
            throw new IllegalArgumentException(tensor + " needs a positive address that is a multiple of "
                    + dtype.bytes() + ", but got 0x" + Long.toHexString(address));
        }
        return tensor;
    }

    /** Every call that takes a tensor comes through here, so none can mistake a strided one for dense. */
    public static DenseTensor of(Tensor tensor) {
        if (tensor instanceof StridedTensor) {
            throw new IllegalArgumentException("only the tokens of a dispatch may have a stride, but got " + tensor
                    + "; copy it to a dense tensor");
        }
        return (DenseTensor) tensor;
    }

    /** The size of such a tensor; refuses a shape that no tensor can have. */
    public static long bytesOf(DType dtype, long... shape) {
        if (shape.length > MAX_DIMENSIONS || Arrays.stream(shape).anyMatch(length -> length < 0)) {
            throw new IllegalArgumentException("a shape has at most " + MAX_DIMENSIONS
                    + " lengths, none negative, but got " + Arrays.toString(shape));
        }
        try {
            return Arrays.stream(shape).reduce(dtype.bytes(), Math::multiplyExact);
        } catch (ArithmeticException e) {
            throw new IllegalArgumentException(dtype + Arrays.toString(shape) + " is larger than 2^63 bytes", e);
        }
    }

    /** The device that allocated the memory; null if it is borrowed. */
    public @Nullable Backend home() {
        return home;
    }

    public Lifetime lifetime() {
        return lifetime;
    }

    public boolean isClosed() {
        return lifetime.hasEnded();
    }

    /** See {@link Lifetime#use}. */
    public boolean use() {
        return lifetime.use();
    }

    /** Asks the backend once and remembers a yes, since for borrowed memory the answer costs a driver call. */
    public boolean isReachedBy(Backend backend) {
        if (bytes > 0 && lastReachedBy != backend) {
            if (!backend.reaches(this)) {
                return false;
            }
            lastReachedBy = backend;
        }
        return true;
    }

    public boolean overlaps(Tensor other) {
        return Math.max(address, other.address()) < Math.min(address + bytes, other.address() + other.bytes());
    }

    @Override
    public long address() {
        return address;
    }

    @Override
    public DType dtype() {
        return dtype;
    }

    @Override
    public int dimensions() {
        return shape.length;
    }

    @Override
    public long size(int dimension) {
        return shape[dimension];
    }

    @Override
    public long[] shape() {
        return shape.clone();
    }

    @Override
    public long bytes() {
        return bytes;
    }

    @Override
    public Tensor slice(long from, long to) {
        if (shape.length == 0 || from < 0 || from > to || to > shape[0]) {
            throw new IllegalArgumentException("[" + from + ", " + to + ") is outside the first dimension of " + this);
        }
        long[] sliced = shape();
        sliced[0] = to - from;
        return new DenseTensor(
                address + (from == 0 ? 0 : bytes / shape[0] * from), dtype, sliced, lifetime, home, null);
    }

    @Override
    public Tensor sliceColumns(long from, long to) {
        StridedTensor.checkColumns(this, from, to);
        return StridedTensor.of(this, from, shape[0], to - from, shape[1]);
    }

    /** A view from one of its elements on. */
    DenseTensor viewFrom(long element, long... viewed) {
        return new DenseTensor(address + element * dtype.bytes(), dtype, viewed, lifetime, home, null);
    }

    @Override
    public void copyFrom(ByteBuffer source, Stream stream) {
        Require.nonNull(source, "source");
        Require.nonNull(stream, "stream");
        try {
            checkCopy(source, stream).upload(source, address);
        } finally {
            Lifetime.endCall();
        }
    }

    @Override
    public void copyTo(ByteBuffer target, Stream stream) {
        Require.nonNull(target, "target");
        Require.nonNull(stream, "stream");
        try {
            checkCopy(target, stream).download(address, target);
        } finally {
            Lifetime.endCall();
        }
    }

    static void checkRemaining(Tensor tensor, ByteBuffer buffer) {
        if (buffer.remaining() != tensor.bytes()) {
            throw new IllegalArgumentException(tensor + " has " + tensor.bytes() + " bytes, but the buffer has "
                    + buffer.remaining() + " remaining; set its limit, or slice the tensor");
        }
    }

    private BackendStream checkCopy(ByteBuffer buffer, Stream stream) {
        BackendStream queue = (BackendStream) stream;
        if (!use()) {
            throw new IllegalStateException(this + " is closed");
        }
        checkRemaining(this, buffer);
        if (!isReachedBy(queue.backend())) {
            throw new IllegalArgumentException(
                    this + " is not in the memory of " + queue.backend() + "; use a stream of its own device");
        }
        return queue;
    }

    @Override
    public void close() {
        if (owns) {
            lifetime.end();
        }
    }

    @Override
    public String toString() {
        return dtype + Arrays.toString(shape);
    }
}
