package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.WorkQueue;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.function.LongFunction;

/** A tensor between guard bytes, which can be poisoned and compared, a run of elements at a time. */
public final class GuardedTensor implements AutoCloseable {
    private static final int GUARD_BYTES = 256;
    private static final byte POISON = (byte) 0xa5;

    // Past this, only the start of a stretch that should be untouched is read back.
    private static final int MOST_CHECKED_BYTES = 1 << 20;

    private final String name;
    private final Tensor memory;
    private final Tensor tensor;
    private final long start;
    private final Stream stream;

    GuardedTensor(
            String name,
            LongFunction<Tensor> allocator,
            boolean misaligned,
            Stream stream,
            DType dtype,
            long... shape) {
        this.name = name;
        this.stream = stream;
        start = GUARD_BYTES + (misaligned ? dtype.bytes() : 0L);
        memory = allocator.apply(start + DenseTensor.bytesOf(dtype, shape) + GUARD_BYTES);
        tensor = Tensor.wrap(memory.address() + start, dtype, shape);
    }

    public Tensor tensor() {
        return tensor;
    }

    /** Enqueues the overwriting of the tensor and its guards. */
    public void poison() {
        ((WorkQueue) stream).fill(memory.address(), memory.bytes(), POISON);
    }

    /** Writes all that was put into {@code bytes}, from a byte offset. */
    void write(long offset, ByteBuffer bytes) {
        if (bytes.position() > 0) {
            memory.slice(start + offset, start + offset + bytes.position()).copyFrom(bytes.flip(), stream);
        }
    }

    /** Expects all that was put into {@code expected} at a byte offset, and then poison up to {@code end}. */
    void expect(long offset, ByteBuffer expected, long end) {
        int untouched = (int) Math.min(end - offset - expected.position(), MOST_CHECKED_BYTES);
        byte[] wanted = new byte[expected.position() + untouched];
        expected.get(0, wanted, 0, expected.position());
        Arrays.fill(wanted, expected.position(), wanted.length, POISON);
        byte[] got = new byte[wanted.length];
        memory.slice(start + offset, start + offset + got.length).copyTo(ByteBuffer.wrap(got), stream);
        int difference = Arrays.mismatch(got, wanted);
        if (difference >= 0) {
            int first = difference - difference % tensor.dtype().bytes();
            throw new CheckFailure(name + describe(offset + first) + " is " + hex(got, first) + ", but should be "
                    + (difference < expected.position() ? hex(wanted, first) : "untouched"));
        }
    }

    /** The same, for the whole tensor. */
    void expectAll(ByteBuffer expected) {
        expect(0, expected, tensor.bytes());
    }

    void expectGuardsIntact() {
        expect(-GUARD_BYTES, ByteBuffer.allocate(0), 0);
        expect(tensor.bytes(), ByteBuffer.allocate(0), tensor.bytes() + GUARD_BYTES);
    }

    private String describe(long offset) {
        if (offset < 0 || offset >= tensor.bytes()) {
            return ": the guard at byte " + offset + " of " + tensor;
        }
        long[] index = new long[tensor.dimensions()];
        long rest = offset / tensor.dtype().bytes();
        for (int dimension = index.length - 1; dimension >= 0; dimension--) {
            index[dimension] = rest % tensor.size(dimension);
            rest /= tensor.size(dimension);
        }
        return Arrays.toString(index);
    }

    private String hex(byte[] bytes, int first) {
        StringBuilder text = new StringBuilder("0x");
        for (int i = tensor.dtype().bytes() - 1; i >= 0; i--) {
            text.append(HexFormat.of().toHexDigits(bytes[first + i]));
        }
        return text.toString();
    }

    @Override
    public void close() {
        memory.close();
    }
}
