package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Choice;
import dev.shunt.test.reference.Reference.Row;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.IntToLongFunction;

/** Lays the reference's values out as bytes. Each buffer is returned with its position at the end. */
record Encoder(Reference reference, DispatchInputs inputs, int topK, DType idType, IntToLongFunction idOfSlot) {
    /** An expert's output for a row. */
    byte[] outputFor(Row row) {
        return reference.element().bytesOf(reference.outputFor(row));
    }

    /** Expects the top-k entries that each of a rank's slots is labelled with, if they are wanted. */
    void expectTopK(GuardedTensor ids, GuardedTensor weights, Extras extras, int rank, List<Optional<Row>> slots) {
        List<Integer> local = reference.expertsOn(rank);
        List<long[]> idRows = new ArrayList<>();
        List<float[]> weightRows = new ArrayList<>();
        for (Optional<Row> slot : slots) {
            long[] rowIds = new long[topK];
            float[] rowWeights = new float[topK];
            Arrays.fill(rowIds, -1);
            for (Choice choice :
                    slot.map(row -> reference.choicesOn(rank, row.token())).orElse(List.of())) {
                rowIds[choice.k()] = idOf(choice.expert(), local);
                rowWeights[choice.k()] = choice.weight();
            }
            idRows.add(rowIds);
            weightRows.add(rowWeights);
        }
        ids.expectAll(ids(extras.wants(Extras.Output.IDS) ? idRows : List.of()));
        weights.expectAll(weights(extras.wants(Extras.Output.WEIGHTS) ? weightRows : List.of()));
    }

    long idOf(int expert, List<Integer> local) {
        return idOfSlot.applyAsLong(local.indexOf(expert));
    }

    ByteBuffer ids(List<long[]> rows) {
        ByteBuffer bytes = allocate(rows.stream().mapToLong(row -> row.length).sum() * idType.bytes());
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

    private static ByteBuffer allocate(long bytes) {
        if (bytes > Integer.MAX_VALUE / 2) {
            throw new IllegalArgumentException("the checks handle at most 1 GiB of ids, but this case has "
                    + Sizes.describe(bytes) + "; use fewer tokens");
        }
        return ByteBuffer.allocate((int) bytes).order(ByteOrder.LITTLE_ENDIAN);
    }
}
