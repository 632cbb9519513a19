package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.test.reference.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.function.Function;

/** Lays the reference's values out as bytes. Each buffer is returned with its position at the end. */
record Encoder(Reference reference, int topK, DType idType) {
    <T> ByteBuffer rows(List<T> items, Function<T, int[]> rowOf) {
        ByteBuffer bytes = allocate(
                (long) items.size() * reference.hidden() * reference.element().bytes());
        items.forEach(item -> reference.element().put(bytes, rowOf.apply(item)));
        return bytes;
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
        ByteBuffer bytes = allocate((long) rows.size() * topK * Float.BYTES);
        for (float[] row : rows) {
            for (float weight : row) {
                bytes.putFloat(weight);
            }
        }
        return bytes;
    }

    static ByteBuffer counts(List<? extends List<?>> groups) {
        ByteBuffer bytes = allocate((long) groups.size() * Integer.BYTES);
        groups.forEach(group -> bytes.putInt(group.size()));
        return bytes;
    }

    private static ByteBuffer allocate(long bytes) {
        if (bytes > Integer.MAX_VALUE / 2) {
            throw new IllegalArgumentException("the checks handle at most 1 GiB of rows for one expert or source, but"
                    + " this case has " + Sizes.describe(bytes) + "; use fewer tokens or a smaller hidden size");
        }
        return ByteBuffer.allocate((int) bytes).order(ByteOrder.LITTLE_ENDIAN);
    }
}
