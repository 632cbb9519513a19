package dev.shunt.checkpoint.internal.rank;

import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/** A tensor whose pieces lie in several rank files. */
final class ScatteredTensor {
    private final StoredTensor whole;
    private final Map<List<Slice.Range>, Holder> holders = new LinkedHashMap<>();

    private record Holder(SafetensorsFile file, StoredTensor local, Slice.Piece piece) {}

    ScatteredTensor(StoredTensor whole) {
        this.whole = whole;
    }

    StoredTensor whole() {
        return whole;
    }

    /** Of the replicas of a piece, the first is read. */
    void add(SafetensorsFile file, StoredTensor local, Slice slice) {
        List<Long> expected = Arrays.stream(slice.localShape()).boxed().toList();
        if (local.type() != whole.type()
                || !slice.shape().equals(whole.shape())
                || !local.shape().equals(expected)) {
            throw new BadFileException(
                    file.path(),
                    "tensor '" + local.name() + "' is " + local + ", and is said to be " + expected + " of "
                            + slice.shape() + ", but the whole is " + whole + "; use the unchanged files of one run");
        }
        for (Slice.Piece piece : slice.pieces()) {
            if (whole.type().bits() < Byte.SIZE && !hasWholeBytes(piece)) {
                throw new BadFileException(file.path(), "its part of tensor '" + local.name() + "' ends inside a byte");
            }
            holders.putIfAbsent(piece.ranges(), new Holder(file, local, piece));
        }
    }

    private boolean hasWholeBytes(Slice.Piece piece) {
        Slice.Range last = piece.ranges().get(piece.ranges().size() - 1);
        return (last.start() | last.end()) * whole.type().bits() % Byte.SIZE == 0;
    }

    /** Whether each element is in just one piece. */
    boolean isComplete() {
        List<List<Slice.Range>> pieces = List.copyOf(holders.keySet());
        long elements = 0;
        for (int index = 0; index < pieces.size(); index++) {
            List<Slice.Range> piece = pieces.get(index);
            if (pieces.subList(0, index).stream().anyMatch(other -> overlap(piece, other))) {
                return false;
            }
            elements += piece.stream().mapToLong(Slice.Range::length).reduce(1, Math::multiplyExact);
        }
        return elements == whole.shape().stream().reduce(1L, Math::multiplyExact);
    }

    private static boolean overlap(List<Slice.Range> one, List<Slice.Range> other) {
        return IntStream.range(0, one.size())
                .allMatch(axis -> one.get(axis).start() < other.get(axis).end()
                        && other.get(axis).start() < one.get(axis).end());
    }

    /** Fills a buffer that is at position 0 with the whole tensor's bytes from {@code offset}. */
    void read(long offset, ByteBuffer buffer) {
        int bits = whole.type().bits();
        for (int done = 0; done < buffer.limit(); ) {
            long[] index = indexOf((offset + done) * Byte.SIZE / bits);
            Holder holder = holders.values().stream()
                    .filter(candidate -> contains(candidate.piece, index))
                    .findFirst()
                    .orElseThrow();
            int bytes = (int) Math.min(buffer.limit() - done, runFrom(holder, index) * bits / Byte.SIZE);
            holder.file.read(holder.local, localElementOf(holder, index) * bits / Byte.SIZE, buffer.slice(done, bytes));
            done += bytes;
        }
    }

    private long[] indexOf(long element) {
        long[] index = new long[whole.shape().size()];
        long rest = element;
        for (int axis = index.length - 1; axis >= 0; axis--) {
            index[axis] = rest % whole.shape().get(axis);
            rest /= whole.shape().get(axis);
        }
        return index;
    }

    private static boolean contains(Slice.Piece piece, long[] index) {
        return IntStream.range(0, index.length)
                .allMatch(axis -> piece.ranges().get(axis).start() <= index[axis]
                        && index[axis] < piece.ranges().get(axis).end());
    }

    private static long localElementOf(Holder holder, long[] index) {
        long element = 0;
        for (int axis = 0; axis < index.length; axis++) {
            long within = index[axis] - holder.piece.ranges().get(axis).start();
            element = element * holder.local.shape().get(axis)
                    + holder.piece.localOffset().get(axis)
                    + within;
        }
        return element;
    }

    /** How many elements from an index follow one another both in the whole tensor and in the file. */
    private long runFrom(Holder holder, long[] index) {
        long run = 1;
        long stride = 1;
        for (int axis = index.length - 1; axis >= 0; axis--) {
            Slice.Range range = holder.piece.ranges().get(axis);
            run += (range.end() - 1 - index[axis]) * stride;
            if (range.length() != whole.shape().get(axis)
                    || range.length() != holder.local.shape().get(axis)) {
                break;
            }
            stride *= range.length();
        }
        return run;
    }
}
