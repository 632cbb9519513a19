package dev.shunt.test.harness.check;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.DenseTensor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.function.IntFunction;
import java.util.function.LongFunction;
import java.util.stream.IntStream;

/** A tensor between guard bytes, which can be poisoned and compared, a run of elements at a time. */
public final class GuardedTensor implements AutoCloseable {
    private static final int GUARD_BYTES = 256;
    public static final byte POISON = (byte) 0xa5;

    // Past this, only the start of a stretch that should be untouched is read back.
    private static final int MOST_CHECKED_BYTES = 1 << 20;

    // Rows are made a few at a time, since there may be more of them than the heap holds.
    private static final int PIECE_BYTES = 8 << 20;

    private static final ByteBuffer ALL_POISON = ByteBuffer.wrap(untouched(MOST_CHECKED_BYTES));
    private static final ThreadLocal<byte[]> READ_BACK = ThreadLocal.withInitial(() -> new byte[0]);

    private final String name;
    private final Tensor memory;
    private final Tensor tensor;
    private final long start;
    private final Stream stream;

    public GuardedTensor(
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

    /** Memory that another owns, with no room for guards. */
    public GuardedTensor(String name, Tensor tensor, Stream stream) {
        this.name = name;
        this.stream = stream;
        this.tensor = tensor;
        start = 0;
        memory = Tensor.wrap(tensor.address(), DType.UINT8, tensor.bytes());
    }

    public Tensor tensor() {
        return tensor;
    }

    /** Enqueues the overwriting of the tensor and its guards. */
    public void poison() {
        ((BackendStream) stream).fill(memory.address(), memory.bytes(), POISON);
    }

    /** Writes all that was put into {@code bytes}, from a byte offset. */
    public void write(long offset, ByteBuffer bytes) {
        if (bytes.position() > 0) {
            memory.slice(start + offset, start + offset + bytes.position()).copyFrom(bytes.flip(), stream);
        }
    }

    /** Expects all that was put into {@code expected} at a byte offset, and then poison up to {@code end}. */
    public void expect(long offset, ByteBuffer expected, long end) {
        int written = expected.position();
        int untouched = (int) Math.min(end - offset - written, MOST_CHECKED_BYTES);
        ByteBuffer got = read(offset, written + untouched);

        int wrong = got.slice(0, written).mismatch(expected.slice(0, written));
        if (wrong >= 0) {
            throw failure(offset, got, wrong, hex(expected, wrong));
        }
        int touched = got.slice(written, untouched).mismatch(ALL_POISON.slice(0, untouched));
        if (touched >= 0) {
            throw failure(offset, got, written + touched, "untouched");
        }
    }

    /** Into the start of an array that the thread's next call reuses. */
    private ByteBuffer read(long offset, int bytes) {
        if (READ_BACK.get().length < bytes) {
            READ_BACK.set(new byte[bytes]);
        }
        memory.slice(start + offset, start + offset + bytes).copyTo(ByteBuffer.wrap(READ_BACK.get(), 0, bytes), stream);
        return ByteBuffer.wrap(READ_BACK.get());
    }

    private CheckFailure failure(long offset, ByteBuffer got, int index, String wanted) {
        return new CheckFailure(
                name + describe(offset + elementAt(index)) + " is " + hex(got, index) + ", but should be " + wanted);
    }

    /** Where the element that holds a byte starts. */
    private int elementAt(int index) {
        return index - index % tensor.dtype().bytes();
    }

    public void writeAll(byte[] bytes) {
        write(0, ByteBuffer.wrap(bytes).position(bytes.length));
    }

    /** Expects these bytes, and nothing of those after them. */
    public void expectAt(long offset, byte[] expected) {
        expect(offset, ByteBuffer.wrap(expected).position(expected.length), offset + expected.length);
    }

    /** Expects all that was put into {@code expected}, and then poison. */
    public void expectAll(ByteBuffer expected) {
        expect(0, expected, tensor.bytes());
    }

    public void expectGuardsIntact() {
        if (start == 0) {
            return;
        }
        expect(-GUARD_BYTES, ByteBuffer.allocate(0), 0);
        expect(tensor.bytes(), ByteBuffer.allocate(0), tensor.bytes() + GUARD_BYTES);
    }

    /** Bytes as {@link #poison} leaves them. */
    public static byte[] untouched(int count) {
        byte[] bytes = new byte[count];
        Arrays.fill(bytes, POISON);
        return bytes;
    }

    /** Rows are of the last dimension, and {@code rowOf} counts from {@code firstRow}. */
    public void writeRows(long firstRow, int count, IntFunction<byte[]> rowOf) {
        for (int first = 0; first < count; first += pieceRows()) {
            write((firstRow + first) * rowBytes(), piece(first, count, rowOf));
        }
    }

    /** Expects {@code count} rows, and then untouched ones until there are {@code room}. */
    public void expectRows(long firstRow, int count, long room, IntFunction<byte[]> rowOf) {
        for (int first = 0; first < count; first += pieceRows()) {
            ByteBuffer rows = piece(first, count, rowOf);
            long offset = (firstRow + first) * rowBytes();
            expect(offset, rows, offset + rows.position());
        }
        expect((firstRow + count) * rowBytes(), ByteBuffer.allocate(0), (firstRow + room) * rowBytes());
    }

    private ByteBuffer piece(int first, int count, IntFunction<byte[]> rowOf) {
        int rows = Math.min(count - first, pieceRows());
        ByteBuffer bytes = ByteBuffer.allocate(rows * rowBytes());
        IntStream.range(0, rows).parallel().forEach(row -> bytes.put(row * rowBytes(), rowOf.apply(first + row)));
        return bytes.position(bytes.capacity());
    }

    private int rowBytes() {
        return (int) tensor.size(tensor.dimensions() - 1) * tensor.dtype().bytes();
    }

    private int pieceRows() {
        return Math.max(1, PIECE_BYTES / rowBytes());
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

    private String hex(ByteBuffer bytes, int index) {
        StringBuilder text = new StringBuilder("0x");
        for (int i = tensor.dtype().bytes() - 1; i >= 0; i--) {
            text.append(HexFormat.of().toHexDigits(bytes.get(elementAt(index) + i)));
        }
        return text.toString();
    }

    @Override
    public void close() {
        memory.close();
    }
}
