package dev.shunt.reshard.internal.program;

import dev.shunt.device.DType;
import dev.shunt.reshard.internal.plan.View;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;

/** Makes the moves whose units are runs of elements. */
final class Copies {
    private static final int OCTET = 8;

    private Copies() {}

    /** One end of a copy. Strides are in bytes. */
    @SuppressWarnings("ArrayRecordComponent") // never compared or changed
    record End(long address, long[] strides, DType dtype) {
        /** Where elements lie in row-major order. */
        static End wire(int dimensions, DType dtype) {
            return new End(Move.WIRE, new long[dimensions], dtype);
        }

        /** The same order, in memory. */
        static End dense(long address, long[] shape, DType dtype) {
            return new End(
                    address,
                    Arrays.stream(View.denseStrides(shape))
                            .map(stride -> stride * dtype.bytes())
                            .toArray(),
                    dtype);
        }
    }

    /** A cast, if the types differ. */
    static Move copy(long[] shape, End from, End to) {
        long[] bases = {from.address, to.address, 0, 0};
        List<Move.Axis> axes = axesOf(shape, from, to);
        if (from.address != Move.WIRE && to.address != Move.WIRE) {
            axes.sort(Comparator.comparingLong(axis -> -axis.strides()[Move.TO])); // so that stores are in order
        }
        axes = Move.merged(axes);
        boolean casts = from.dtype != to.dtype;
        int elements = casts ? OCTET : Move.GRAIN / to.dtype.bytes();
        while (elements > 1 && !canWiden(bases, axes, List.of(from, to), elements)) {
            elements = casts ? 1 : elements / 2;
        }
        widen(axes, elements);
        int width = casts ? elements : elements * to.dtype.bytes();
        return new Move(casts ? Move.Kind.CAST : Move.Kind.COPY, bases, axes, width, to.dtype, Move.Cell.NONE);
    }

    /** A move of changes, in the order of the shape. Both ends have one type. */
    static Move tracked(Move.Kind kind, long[] shape, End from, End to, Tracked tracked) {
        long[] bases = {from.address, to.address, 0, 0};
        DType element = from.dtype.bytes() < Tracked.MOST_ELEMENT_BYTES ? DType.UINT8 : DType.BF16;
        List<Move.Axis> axes = axesOf(shape, from, to);
        axes.add(new Move.Axis(
                from.dtype.bytes() / element.bytes(),
                Arrays.stream(bases)
                        .map(base -> base == Move.WIRE ? 0 : element.bytes())
                        .toArray()));
        axes = Move.merged(axes);
        End either = End.wire(0, element);
        int width = canWiden(bases, axes, List.of(either, either), OCTET) ? OCTET : 1;
        widen(axes, width);
        return new Move(kind, bases, axes, width, element, Move.Cell.NONE, tracked);
    }

    /** Equal for the same memory with the same shape. */
    static List<Object> identityOf(long[] shape, End end) {
        return List.of(end.address, end.dtype, Arrays.toString(shape), Arrays.toString(end.strides));
    }

    /** Raises each of some 32-bit words to the one on the wire. */
    static Move max(long[] shape, End to) {
        List<Move.Axis> axes = Move.merged(axesOf(shape, End.wire(shape.length, to.dtype), to));
        return new Move(
                Move.Kind.MAX, new long[] {Move.WIRE, to.address, 0, 0}, axes, Integer.BYTES, to.dtype, Move.Cell.NONE);
    }

    private static List<Move.Axis> axesOf(long[] shape, End from, End to) {
        List<Move.Axis> axes = new ArrayList<>();
        for (int dimension = 0; dimension < shape.length; dimension++) {
            axes.add(
                    new Move.Axis(shape[dimension], new long[] {from.strides[dimension], to.strides[dimension], 0, 0}));
        }
        return axes;
    }

    private static void widen(List<Move.Axis> axes, int elements) {
        if (elements > 1) {
            Move.Axis inner = axes.remove(axes.size() - 1);
            axes.add(new Move.Axis(
                    inner.extent() / elements,
                    Arrays.stream(inner.strides())
                            .map(stride -> stride * elements)
                            .toArray()));
        }
    }

    private static boolean canWiden(long[] bases, List<Move.Axis> axes, List<End> ends, int elements) {
        if (axes.isEmpty() || axes.get(axes.size() - 1).extent() % elements != 0) {
            return false;
        }
        List<Move.Axis> outer = axes.subList(0, axes.size() - 1);
        return IntStream.of(Move.FROM, Move.TO)
                .filter(array -> bases[array] != Move.WIRE)
                .allMatch(array -> {
                    int size = ends.get(array).dtype.bytes();
                    return axes.get(axes.size() - 1).strides()[array] == size
                            && Move.isAligned(bases, outer, array, Math.min(Move.GRAIN, elements * size));
                });
    }
}
