package dev.shunt.reshard.internal.plan;

import dev.shunt.device.DType;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A strided tensor in one rank's memory.
 *
 * @param slot its number among that rank's views, by which the rank knows its address
 * @param windowOffset where it is in a window; negative if it is in none
 * @param strides in elements
 * @param tiling for packed or swizzled scales, whose strides are then those of a row-major tensor in the same memory
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record View(
        int rank,
        int slot,
        long windowOffset,
        DType dtype,
        long[] shape,
        long[] strides,
        @Nullable ScaleTiling tiling) {
    public View(int rank, int slot, long windowOffset, DType dtype, long[] shape, long[] strides) {
        this(rank, slot, windowOffset, dtype, shape, strides, null);
    }

    public static long[] denseStrides(long[] shape) {
        long[] strides = new long[shape.length];
        long stride = 1;
        for (int dimension = shape.length - 1; dimension >= 0; dimension--) {
            strides[dimension] = stride;
            stride *= shape[dimension];
        }
        return strides;
    }

    /** The last values of an array, with {@code filler} before them if there are too few. */
    public static long[] lastOf(long[] values, int count, long filler) {
        long[] last = new long[count];
        Arrays.setAll(last, index -> index < count - values.length ? filler : values[values.length - count + index]);
        return last;
    }

    View onRank(int other) {
        return new View(other, slot, windowOffset, dtype, shape, strides, tiling);
    }

    public View tiledBy(ScaleTiling tiles) {
        return new View(rank, slot, windowOffset, dtype, shape, strides, tiles);
    }

    public boolean isInWindow() {
        return windowOffset >= 0;
    }

    /** Where an element really is, from the first, in bytes. */
    public long placeOf(long[] index) {
        if (tiling == null) {
            return offsetOf(index);
        }
        int row = index.length - 2;
        return offsetOf(Arrays.copyOf(index, row)) + tiling.offsetOf(index[row], index[row + 1]);
    }

    /** From that place to the one that is some indices further along a dimension. */
    public long strideFrom(long[] index, int dimension, long step) {
        long[] next = index.clone();
        next[dimension] += step;
        return placeOf(next) - placeOf(index);
    }

    /** Some indices of a dimension, in as few runs as have even strides. */
    public List<ScaleTiling.Run> runsOf(int dimension, long from, long to) {
        if (tiling == null || dimension < shape.length - 2) {
            return List.of(ScaleTiling.Run.of(from, to));
        }
        return dimension == shape.length - 1 ? tiling.columnRuns(from, to) : tiling.rowRuns(from, to);
    }

    /** From its first element to another by its strides, in bytes. */
    public long offsetOf(long[] index) {
        long offset = 0;
        for (int dimension = 0; dimension < index.length; dimension++) {
            offset += index[dimension] * strides[dimension];
        }
        return offset * dtype.bytes();
    }

    /** In bytes, for a box of this many dimensions that lies along the last of its own. */
    public long[] byteStrides(int dimensions) {
        return Arrays.stream(lastOf(strides, dimensions, 0))
                .map(stride -> stride * dtype.bytes())
                .toArray();
    }
}
