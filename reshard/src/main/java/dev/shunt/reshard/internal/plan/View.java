package dev.shunt.reshard.internal.plan;

import dev.shunt.device.DType;
import java.util.Arrays;

/**
 * A strided tensor in one rank's memory.
 *
 * @param slot its number among that rank's views, by which the rank knows its address
 * @param windowOffset where it is in a window; negative if it is in none
 * @param strides in elements
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record View(int rank, int slot, long windowOffset, DType dtype, long[] shape, long[] strides) {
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
        return new View(other, slot, windowOffset, dtype, shape, strides);
    }

    public boolean isInWindow() {
        return windowOffset >= 0;
    }

    /** From its first element to another, in bytes. */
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
