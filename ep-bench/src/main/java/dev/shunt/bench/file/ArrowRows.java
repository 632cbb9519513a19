package dev.shunt.bench.file;

import static java.util.Objects.requireNonNull;

import dev.shunt.io.internal.file.AtomicOutput;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float8Vector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowFileWriter;

/** Writes a small table as an Arrow IPC file, whole or not at all. */
public final class ArrowRows {
    private ArrowRows() {}

    /** There is at least one row, and all have the same columns: booleans, whole numbers, doubles, or else text. */
    public static void write(Path path, List<Map<String, Object>> rows) {
        try (AtomicOutput destination = AtomicOutput.ofFile(path);
                BufferAllocator allocator = new RootAllocator();
                VectorSchemaRoot table = new VectorSchemaRoot(rows.get(0).entrySet().stream()
                        .map(column -> vectorFor(column.getKey(), column.getValue(), allocator))
                        .toList())) {
            for (int row = 0; row < rows.size(); row++) {
                for (FieldVector column : table.getFieldVectors()) {
                    set(column, row, requireNonNull(rows.get(row).get(column.getName())));
                }
            }
            table.setRowCount(rows.size());
            try (FileChannel file = destination.create("");
                    ArrowFileWriter writer = new ArrowFileWriter(table, null, file)) {
                writer.writeBatch();
                writer.end();
                file.force(true);
                destination.publish();
            } catch (IOException e) {
                throw destination.failure(e);
            }
        }
    }

    private static FieldVector vectorFor(String name, Object value, BufferAllocator allocator) {
        if (value instanceof Boolean) {
            return new BitVector(name, allocator);
        }
        if (value instanceof Double) {
            return new Float8Vector(name, allocator);
        }
        return value instanceof Number ? new BigIntVector(name, allocator) : new VarCharVector(name, allocator);
    }

    private static void set(FieldVector column, int row, Object value) {
        if (column instanceof BitVector booleans) {
            booleans.setSafe(row, (Boolean) value ? 1 : 0);
        } else if (column instanceof Float8Vector doubles) {
            doubles.setSafe(row, (Double) value);
        } else if (column instanceof BigIntVector longs) {
            longs.setSafe(row, ((Number) value).longValue());
        } else {
            ((VarCharVector) column).setSafe(row, value.toString().getBytes(StandardCharsets.UTF_8));
        }
    }
}
