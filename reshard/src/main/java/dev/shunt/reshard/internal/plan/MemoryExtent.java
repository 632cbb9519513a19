package dev.shunt.reshard.internal.plan;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;

/** The memory that a strided box takes. Its axes are in bytes, the widest first, with none of one index. */
public record MemoryExtent(long address, List<Axis> axes) {
    public record Axis(long extent, long stride) {}

    public static MemoryExtent of(long address, long[] shape, long[] byteStrides, int elementBytes) {
        List<Axis> axes = new ArrayList<>();
        IntStream.range(0, shape.length)
                .forEach(dimension -> axes.add(new Axis(shape[dimension], byteStrides[dimension])));
        axes.add(new Axis(elementBytes, 1));
        axes.removeIf(axis -> axis.extent == 1);
        axes.sort(Comparator.comparingLong(axis -> -axis.stride));
        return new MemoryExtent(address, axes);
    }

    public long end() {
        return address
                + 1
                + axes.stream()
                        .mapToLong(axis -> (axis.extent - 1) * axis.stride)
                        .sum();
    }

    /** Whether two of its elements may share memory. */
    public boolean mayOverlapItself() {
        return !axes.isEmpty() && (inner(0).end() > axes.get(0).stride || inner(0).mayOverlapItself());
    }

    /**
     * It sees that slices of one array are apart, but takes views with unrelated strides to overlap if their ranges do.
     */
    public boolean mayOverlap(MemoryExtent other) {
        if (address >= other.end() || other.address >= end()) {
            return false;
        }
        long stride = Math.max(widestStride(), other.widestStride());
        MemoryExtent own = widestStride() == stride && stride > 0 ? inner(0) : new MemoryExtent(0, axes);
        MemoryExtent theirs =
                other.widestStride() == stride && stride > 0 ? other.inner(0) : new MemoryExtent(0, other.axes);
        if (stride <= 1 || own.end() > stride || theirs.end() > stride) {
            return true;
        }
        // Both repeat with this period, so it is enough to look at one.
        long shift = Math.floorMod(other.address - address, stride);
        return own.mayOverlap(new MemoryExtent(shift, theirs.axes))
                || own.mayOverlap(new MemoryExtent(shift - stride, theirs.axes));
    }

    private long widestStride() {
        return axes.isEmpty() ? 0 : axes.get(0).stride;
    }

    private MemoryExtent inner(long start) {
        return new MemoryExtent(start, axes.subList(1, axes.size()));
    }
}
