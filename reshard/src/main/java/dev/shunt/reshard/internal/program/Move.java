package dev.shunt.reshard.internal.program;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A grid of units that a kernel moves in one way. The device half is {@code Move} in {@code reshard/program.cuh}.
 *
 * @param bases of each array; {@link #WIRE} for one that is on the wire, or that the move does not have
 * @param axes from the outermost
 * @param width of an access: bytes for a copy, and otherwise elements
 * @param type that a cast gives, or of a cell's values, or of tracked elements
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record Move(Kind kind, long[] bases, List<Axis> axes, int width, DType type, Cell cell, Tracked tracked) {
    public static final int FROM = 0;
    public static final int TO = 1;
    public static final int SCALES = 2;
    public static final int AMAXES = 3;
    public static final int ARRAYS = 4;
    public static final long WIRE = 0;

    /** What the wire is cut at, and every segment on it aligned to. */
    static final int GRAIN = 16;

    /** In the order of the kernel's. */
    public enum Kind {
        COPY,
        CAST,
        MAX,
        AMAX,
        QUANTIZE,
        PLACE,
        DEQUANTIZE,
        UPDATE,
        PACK,
        UNPACK,
        CHECKSUM;

        public boolean isTracked() {
            return compareTo(UPDATE) >= 0;
        }
    }

    Move(Kind kind, long[] bases, List<Axis> axes, int width, DType type, Cell cell) {
        this(kind, bases, axes, width, type, cell, Tracked.NONE);
    }

    /** With the bytes from one index to the next, in each array. */
    record Axis(long extent, long[] strides) {}

    /**
     * A rectangle within one block, with its strides in the first two arrays.
     *
     * @param scaleCopies how many times its scale is written, a word apart
     */
    record Cell(
            int rows,
            int columns,
            long[] rowStrides,
            long[] columnStrides,
            int scaleBytes,
            int scaleCopies,
            boolean powerOfTwo) {
        /** That of a move whose units are runs of elements. */
        static final Cell NONE = new Cell(0, 0, new long[2], new long[2], 0, 0, false);

        int elements() {
            return rows * columns;
        }
    }

    /** Drops axes of one index, and joins neighbours that lie end to end in every array. */
    static List<Axis> merged(List<Axis> axes) {
        List<Axis> merged = new ArrayList<>();
        for (Axis inner : axes) {
            if (inner.extent == 1) {
                continue;
            }
            Axis outer = merged.isEmpty() ? null : merged.get(merged.size() - 1);
            if (outer != null
                    && IntStream.range(0, ARRAYS)
                            .allMatch(array -> outer.strides[array] == inner.extent * inner.strides[array])) {
                merged.set(merged.size() - 1, new Axis(outer.extent * inner.extent, inner.strides));
            } else {
                merged.add(inner);
            }
        }
        return merged;
    }

    /** Whether every unit starts at a multiple of {@code bytes} in one array. */
    static boolean isAligned(long[] bases, List<Axis> axes, int array, long bytes) {
        return bases[array] % bytes == 0 && axes.stream().allMatch(axis -> axis.strides[array] % bytes == 0);
    }

    boolean hasCells() {
        return cell.elements() > 0;
    }

    long units() {
        return kind.isTracked() ? Sizes.ceilDiv(elements(), Tracked.SPAN) : points();
    }

    /** If it is tracked. */
    long elements() {
        return points() * width;
    }

    private long points() {
        long points = 1;
        for (Axis axis : axes) {
            points *= axis.extent;
        }
        return points;
    }

    /** On the wire, without a scale. */
    int unitBytes() {
        if (kind.isTracked()) {
            return Tracked.SPAN * type.bytes();
        }
        return hasCells() ? cell.elements() : kind == Kind.CAST ? width * type.bytes() : width;
    }

    /** Padded. Both ends of a stream get the same for the same data, even where their units differ. */
    long wireBytes(long units) {
        if (kind.isTracked()) {
            return Tracked.entryBytes(units) + units * unitBytes();
        }
        return Sizes.roundUp(Sizes.roundUp(units * unitBytes(), Integer.BYTES) + units * cell.scaleBytes, GRAIN);
    }

    /** How many units fit in some grains. */
    long unitsIn(long bytes) {
        if (kind.isTracked()) {
            return Tracked.spansIn(bytes, unitBytes());
        }
        return hasCells()
                ? Math.max(0, bytes - (Integer.BYTES - 1)) / (unitBytes() + cell.scaleBytes)
                : bytes / unitBytes();
    }
}
