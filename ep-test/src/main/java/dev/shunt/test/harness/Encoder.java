package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Choice;
import dev.shunt.test.reference.Reference.Row;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Lays the reference's values out as bytes. Each buffer is returned with its position at the end. */
record Encoder(Reference reference, int topK, DType idType, boolean globalIds) {
    // Rows are made a few at a time, since there may be more of them than the heap holds.
    private static final int PIECE_BYTES = 8 << 20;

    <T> void writeRows(GuardedTensor tensor, long firstRow, List<T> items, Function<T, int[]> rowOf) {
        for (int first = 0; first < items.size(); first += pieceRows()) {
            tensor.write((firstRow + first) * rowBytes(), piece(items, first, rowOf));
        }
    }

    /** Expects the rows of {@code items}, and then untouched ones up to {@code endRow}. */
    <T> void expectRows(GuardedTensor tensor, long firstRow, long endRow, List<T> items, Function<T, int[]> rowOf) {
        for (int first = 0; first < items.size(); first += pieceRows()) {
            ByteBuffer rows = piece(items, first, rowOf);
            long offset = (firstRow + first) * rowBytes();
            tensor.expect(offset, rows, offset + rows.position());
        }
        tensor.expect((firstRow + items.size()) * rowBytes(), allocate(0), endRow * rowBytes());
    }

    /** Expects the top-k entries that each of a rank's slots is labelled with. */
    void expectLabels(GuardedTensor ids, GuardedTensor weights, int rank, List<Optional<Row>> slots) {
        List<Integer> local = reference.expertsOn(rank);
        List<long[]> idRows = new ArrayList<>();
        List<float[]> weightRows = new ArrayList<>();
        for (Optional<Row> slot : slots) {
            long[] rowIds = new long[topK];
            float[] rowWeights = new float[topK];
            Arrays.fill(rowIds, -1);
            for (Choice choice :
                    slot.map(row -> reference.choicesOn(rank, row.token())).orElse(List.of())) {
                rowIds[choice.k()] = globalIds ? choice.expert() : local.indexOf(choice.expert());
                rowWeights[choice.k()] = choice.weight();
            }
            idRows.add(rowIds);
            weightRows.add(rowWeights);
        }
        ids.expectAll(ids(idRows));
        weights.expectAll(weights(weightRows));
    }

    ByteBuffer ids(List<long[]> rows) {
        ByteBuffer bytes = allocate((long) rows.size() * topK * idType.bytes());
        for (long[] row : rows) {
            for (long id : row) {
                if (idType == DType.INT64) {
                    bytes.putLong(id);
                } else {
                    bytes.putInt((int) id);
                }
            }
        }
        return bytes;
    }

    ByteBuffer weights(List<float[]> rows) {
        ByteBuffer bytes = allocate(rows.stream().mapToLong(row -> row.length).sum() * Float.BYTES);
        for (float[] row : rows) {
            for (float weight : row) {
                bytes.putFloat(weight);
            }
        }
        return bytes;
    }

    static ByteBuffer integers(List<Integer> values) {
        ByteBuffer bytes = allocate((long) values.size() * Integer.BYTES);
        values.forEach(bytes::putInt);
        return bytes;
    }

    private <T> ByteBuffer piece(List<T> items, int first, Function<T, int[]> rowOf) {
        List<T> some = items.subList(first, Math.min(items.size(), first + pieceRows()));
        ByteBuffer bytes = allocate(some.size() * rowBytes());
        int length = (int) rowBytes();
        IntStream.range(0, some.size()).parallel().forEach(row -> reference
                .element()
                .put(bytes.slice(row * length, length).order(ByteOrder.LITTLE_ENDIAN), rowOf.apply(some.get(row))));
        return bytes.position(bytes.capacity());
    }

    private long rowBytes() {
        return (long) reference.hidden() * reference.element().bytes();
    }

    private int pieceRows() {
        return (int) Math.max(1, PIECE_BYTES / rowBytes());
    }

    private static ByteBuffer allocate(long bytes) {
        if (bytes > Integer.MAX_VALUE / 2) {
            throw new IllegalArgumentException("the checks handle at most 1 GiB of ids, but this case has "
                    + Sizes.describe(bytes) + "; use fewer tokens");
        }
        return ByteBuffer.allocate((int) bytes).order(ByteOrder.LITTLE_ENDIAN);
    }
}
