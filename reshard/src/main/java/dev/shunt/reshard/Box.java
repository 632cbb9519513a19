package dev.shunt.reshard;

import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.internal.Require;
import java.util.Arrays;

/** A rectangular part of a global tensor. Immutable. */
public final class Box {
    private static final long MOST_ELEMENTS = 1L << 40;

    private final long[] globalShape;
    private final long[] offset;
    private final long[] shape;

    private Box(long[] globalShape, long[] offset, long[] shape) {
        this.globalShape = globalShape;
        this.offset = offset;
        this.shape = shape;
    }

    /** All of a tensor of this shape, which has at most 8 dimensions and 2^40 elements. */
    public static Box whole(long... globalShape) {
        Require.nonNull(globalShape, "globalShape");
        if (DenseTensor.bytesOf(DType.UINT8, globalShape) > MOST_ELEMENTS) {
            throw new IllegalArgumentException(
                    "a global tensor has at most 2^40 elements, but " + Arrays.toString(globalShape) + " has more");
        }
        return new Box(globalShape.clone(), new long[globalShape.length], globalShape.clone());
    }

    /** Indices {@code [start, start + length)} of one dimension, counted from this box's own start. */
    public Box narrow(int dimension, long start, long length) {
        if (dimension < 0
                || dimension >= shape.length
                || start < 0
                || length < 0
                || start > shape[dimension] - length) {
            throw new IllegalArgumentException(
                    length + " indices from " + start + " of dimension " + dimension + " are not inside " + this);
        }
        Box narrowed = new Box(globalShape, offset(), shape());
        narrowed.offset[dimension] += start;
        narrowed.shape[dimension] = length;
        return narrowed;
    }

    /** A copy of the shape of the tensor that this is part of. */
    public long[] globalShape() {
        return globalShape.clone();
    }

    /** Of its first element, in the global tensor. */
    public long[] offset() {
        return offset.clone();
    }

    /** A copy of the box's own. */
    public long[] shape() {
        return shape.clone();
    }

    @Override
    public String toString() {
        return Arrays.toString(shape) + " at " + Arrays.toString(offset) + " of " + Arrays.toString(globalShape);
    }
}
