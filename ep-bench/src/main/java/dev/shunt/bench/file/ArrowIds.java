package dev.shunt.bench.file;

import dev.shunt.io.internal.file.BadFileException;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BaseIntVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.complex.BaseListVector;
import org.apache.arrow.vector.ipc.ArrowFileReader;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;

/** Reads top-k ids from Arrow IPC: a column of lists of integers. */
final class ArrowIds {
    static final String FILE_START = "ARROW1";
    static final String STREAM_START = "\377\377\377\377";
    private static final long MOST_BATCH_BYTES = 1 << 30;

    private ArrowIds() {}

    static void readInto(RecordedIds routing, Path path, boolean isFile) {
        try (FileChannel channel = FileChannel.open(path);
                BufferAllocator allocator = new RootAllocator(MOST_BATCH_BYTES);
                ArrowReader reader =
                        isFile ? new ArrowFileReader(channel, allocator) : new ArrowStreamReader(channel, allocator)) {
            VectorSchemaRoot batch = reader.getVectorSchemaRoot();
            List<String> candidates = batch.getSchema().getFields().stream()
                    .filter(ArrowIds::holdsIds)
                    .map(Field::getName)
                    .toList();
            FieldVector column = batch.getVector(routing.choose(candidates, "column of lists of integers"));
            while (reader.loadNextBatch()) {
                readBatch(routing, column);
            }
        } catch (BadFileException e) {
            throw e;
        } catch (IOException | RuntimeException | OutOfMemoryError e) {
            // Arrow believes the lengths that a file states, and throws whatever follows from that.
            throw routing.bad(
                    String.valueOf(e.getMessage()).contains("arrow-compression")
                            ? "it is compressed; save it with compression='uncompressed'"
                            : "it is damaged, truncated, or has a record batch over 1 GiB (" + e + "); save it again");
        }
    }

    private static boolean holdsIds(Field field) {
        return (field.getType() instanceof ArrowType.List
                        || field.getType() instanceof ArrowType.LargeList
                        || field.getType() instanceof ArrowType.FixedSizeList)
                && field.getChildren().get(0).getType() instanceof ArrowType.Int
                && field.getChildren().get(0).getDictionary() == null;
    }

    private static void readBatch(RecordedIds routing, FieldVector column) {
        FieldVector elements = column.getChildrenFromFields().get(0);
        for (int row = 0; row < column.getValueCount(); row++) {
            int first = startOf(column, row);
            int end = column.isNull(row) ? first : startOf(column, row + 1);
            routing.expect(1, end - first);
            for (int index = first; index < end; index++) {
                routing.add(elements.isNull(index) ? -1 : ((BaseIntVector) elements).getValueAsLong(index));
            }
        }
    }

    private static int startOf(FieldVector column, int row) {
        return column instanceof BaseListVector lists
                ? lists.getElementStartIndex(row)
                : Math.toIntExact(column.getOffsetBuffer().getLong((long) row * Long.BYTES));
    }
}
