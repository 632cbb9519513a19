package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Received;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.reference.DispatchPayload;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.function.LongFunction;
import java.util.stream.LongStream;

/** Guarded rows and their scales, if they have any: one matrix of each, or a stack of them. */
final class GuardedRows {
    private final GuardedTensor rows;
    private final GuardedTensor scales;
    private final ScaleLayout layout;
    private final long matrixRows;
    private final int scalesPerRow;
    private final int skippedColumns;

    private GuardedRows(
            GuardedTensor rows, GuardedTensor scales, ScaleLayout layout, int scalesPerRow, int skippedColumns) {
        this.skippedColumns = skippedColumns;
        this.rows = rows;
        this.scales = scales;
        this.layout = layout;
        this.scalesPerRow = scalesPerRow;
        matrixRows = rows.tensor().size(rows.tensor().dimensions() - 2);
    }

    static GuardedRows toSend(GuardedAllocator allocator, DispatchInputs inputs, Usage usage, long tokens) {
        return allocate(allocator, allocator, true, inputs, usage, tokens);
    }

    static GuardedRows toReceive(
            GuardedAllocator ofRows, GuardedAllocator ofScales, DispatchInputs inputs, Usage usage, long... rows) {
        return allocate(ofRows, ofScales, false, inputs, usage, rows);
    }

    private static GuardedRows allocate(
            GuardedAllocator ofRows,
            GuardedAllocator ofScales,
            boolean sent,
            DispatchInputs inputs,
            Usage usage,
            long... rows) {
        String name = sent ? "tokens" : "received tokens";
        DType dtype = sent ? inputs.sentType() : inputs.deliveredType();
        int count = sent && !inputs.forwarded() ? 0 : inputs.scales();
        LongFunction<long[]> shape = length ->
                LongStream.concat(Arrays.stream(rows), LongStream.of(length)).toArray();
        DType scaleType = inputs.scaleType();
        ScaleLayout layout = count == 0 ? ScaleLayout.ROW_MAJOR : usage.scaleLayout();
        int skipped = sent ? usage.extras().skippedColumns() : 0;
        return new GuardedRows(
                ofRows.allocate(name, dtype, shape.apply(sent ? skipped + inputs.length() : inputs.deliveredLength())),
                ofScales.allocate(
                        name + "' scales", layout.typeFor(scaleType), layout.shapeFor(scaleType, shape.apply(count))),
                layout,
                count,
                skipped);
    }

    Tensor rows() {
        Tensor whole = rows.tensor();
        return skippedColumns == 0 ? whole : whole.sliceColumns(skippedColumns, whole.size(1));
    }

    List<GuardedTensor> both() {
        return List.of(rows, scales);
    }

    /** The first rows of the one matrix. */
    Quantized first(int count) {
        Tensor theirs = layout == ScaleLayout.ROW_MAJOR ? scales.tensor().slice(0, count) : scales.tensor();
        return new Quantized(rows().slice(0, count), theirs, layout);
    }

    Received withScales(Received received) {
        return scalesPerRow == 0 ? received : received.withScales(scales.tensor(), layout);
    }

    <T> void write(List<T> items, Function<T, DispatchPayload.ScaledRow> scaledRowOf) {
        byte[][] found = new byte[items.size()][];
        IntFunction<byte[]> rowOf = keepingScales(items, scaledRowOf, found);
        byte[] skipped =
                GuardedTensor.untouched(skippedColumns * rows.tensor().dtype().bytes());
        rows.writeRows(0, items.size(), row -> {
            byte[] own = rowOf.apply(row);
            return ByteBuffer.allocate(skipped.length + own.length)
                    .put(skipped)
                    .put(own)
                    .array();
        });
        if (scalesPerRow > 0) {
            scales.write(0, matrixOf(found, GuardedTensor.POISON));
        }
    }

    /** Expects a matrix to start with the rows of {@code items}, and to be untouched after them. */
    <T> void expect(int matrix, List<T> items, Function<T, DispatchPayload.ScaledRow> scaledRowOf) {
        byte[][] found = new byte[items.size()][];
        rows.expectRows(matrix * matrixRows, items.size(), matrixRows, keepingScales(items, scaledRowOf, found));
        if (scalesPerRow > 0) {
            ByteBuffer expected = matrixOf(found, (byte) 0);
            long offset = (long) matrix * expected.capacity();
            scales.expect(offset, expected, offset + expected.capacity());
        }
    }

    private static <T> IntFunction<byte[]> keepingScales(
            List<T> items, Function<T, DispatchPayload.ScaledRow> scaledRowOf, byte[][] found) {
        return row -> {
            DispatchPayload.ScaledRow scaledRow = scaledRowOf.apply(items.get(row));
            found[row] = scaledRow.scales();
            return scaledRow.row();
        };
    }

    /** In a tiled layout, each row's last word is filled up with {@code padding}. */
    private ByteBuffer matrixOf(byte[][] scalesOfRows, byte padding) {
        ScaleMatrix places = new ScaleMatrix(scales.tensor(), layout);
        int size = places.scaleBytes();
        byte[] matrix = GuardedTensor.untouched(places.bytes());
        for (int row = 0; row < scalesOfRows.length; row++) {
            for (int column = 0; column < scalesPerRow; column++) {
                System.arraycopy(scalesOfRows[row], column * size, matrix, places.offsetOf(row, column), size);
            }
            for (int column = scalesPerRow; places.isTiled() && column % 4 != 0; column++) {
                matrix[places.offsetOf(row, column)] = padding;
            }
        }
        return ByteBuffer.wrap(matrix).position(matrix.length);
    }
}
