package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Received;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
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

    private GuardedRows(GuardedTensor rows, GuardedTensor scales, ScaleLayout layout, int scalesPerRow) {
        this.rows = rows;
        this.scales = scales;
        this.layout = layout;
        this.scalesPerRow = scalesPerRow;
        matrixRows = rows.tensor().size(rows.tensor().dimensions() - 2);
    }

    static GuardedRows toSend(GuardedAllocator allocator, DispatchInputs inputs, ScaleLayout layout, long tokens) {
        return allocate(allocator, allocator, true, inputs, layout, tokens);
    }

    static GuardedRows toReceive(
            GuardedAllocator ofRows,
            GuardedAllocator ofScales,
            DispatchInputs inputs,
            ScaleLayout layout,
            long... rows) {
        return allocate(ofRows, ofScales, false, inputs, layout, rows);
    }

    private static GuardedRows allocate(
            GuardedAllocator ofRows,
            GuardedAllocator ofScales,
            boolean sent,
            DispatchInputs inputs,
            ScaleLayout layout,
            long... rows) {
        String name = sent ? "tokens" : "received tokens";
        DType dtype = sent ? inputs.sentType() : inputs.deliveredType();
        int count = sent && !inputs.forwarded() ? 0 : inputs.scales();
        LongFunction<long[]> shape = length ->
                LongStream.concat(Arrays.stream(rows), LongStream.of(length)).toArray();
        DType scaleType = inputs.scaleType();
        return new GuardedRows(
                ofRows.allocate(name, dtype, shape.apply(inputs.length())),
                ofScales.allocate(name + "' scales", scaleType, layout.shapeFor(scaleType, shape.apply(count))),
                layout,
                count);
    }

    Tensor rows() {
        return rows.tensor();
    }

    List<GuardedTensor> both() {
        return List.of(rows, scales);
    }

    /** The first rows of the one matrix. */
    Quantized first(int count) {
        Tensor theirs = layout == ScaleLayout.ROW_MAJOR ? scales.tensor().slice(0, count) : scales.tensor();
        return new Quantized(rows.tensor().slice(0, count), theirs, layout);
    }

    Received withScales(Received received) {
        return scalesPerRow == 0 ? received : received.withScales(scales.tensor(), layout);
    }

    <T> void write(List<T> items, Function<T, DispatchPayload.ScaledRow> scaledRowOf) {
        byte[][] found = new byte[items.size()][];
        rows.writeRows(0, items.size(), keepingScales(items, scaledRowOf, found));
        if (scalesPerRow > 0) {
            scales.write(0, matrixOf(found));
        }
    }

    /** Expects a matrix to start with the parcels of {@code items}, and to be untouched after them. */
    <T> void expect(int matrix, List<T> items, Function<T, DispatchPayload.ScaledRow> scaledRowOf) {
        byte[][] found = new byte[items.size()][];
        rows.expectRows(matrix * matrixRows, items.size(), matrixRows, keepingScales(items, scaledRowOf, found));
        if (scalesPerRow > 0) {
            ByteBuffer expected = matrixOf(found);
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

    private ByteBuffer matrixOf(byte[][] scalesOfRows) {
        Tensor tensor = scales.tensor();
        int size = tensor.dtype().bytes();
        int width = (int) tensor.size(tensor.dimensions() - 1);
        byte[] matrix = GuardedTensor.untouched(Math.toIntExact(tensor.size(tensor.dimensions() - 2) * width * size));
        for (int row = 0; row < scalesOfRows.length; row++) {
            for (int column = 0; column < scalesPerRow; column++) {
                int index = layout == ScaleLayout.ROW_MAJOR ? row * width + column : column * width + row;
                System.arraycopy(scalesOfRows[row], column * size, matrix, index * size, size);
            }
        }
        return ByteBuffer.wrap(matrix).position(matrix.length);
    }
}
