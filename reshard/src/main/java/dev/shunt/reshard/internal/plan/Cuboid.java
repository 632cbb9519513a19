package dev.shunt.reshard.internal.plan;

import dev.shunt.device.internal.Sizes;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Indices from {@code from} up to {@code to} in each dimension. The arrays are never changed. */
@SuppressWarnings("ArrayRecordComponent") // equality is by their contents
public record Cuboid(long[] from, long[] to) {
    public static Cuboid at(long[] offset, long[] shape) {
        long[] end = offset.clone();
        Arrays.setAll(end, dimension -> offset[dimension] + shape[dimension]);
        return new Cuboid(offset, end);
    }

    public int dimensions() {
        return from.length;
    }

    public long length(int dimension) {
        return to[dimension] - from[dimension];
    }

    public long[] shape() {
        long[] shape = new long[from.length];
        Arrays.setAll(shape, this::length);
        return shape;
    }

    public long volume() {
        long volume = 1;
        for (int dimension = 0; dimension < from.length; dimension++) {
            volume *= length(dimension);
        }
        return volume;
    }

    public boolean meets(Cuboid other) {
        for (int dimension = 0; dimension < from.length; dimension++) {
            if (Math.max(from[dimension], other.from[dimension]) >= Math.min(to[dimension], other.to[dimension])) {
                return false;
            }
        }
        return true;
    }

    /** Of two that meet. */
    Cuboid intersect(Cuboid other) {
        Cuboid common = new Cuboid(from.clone(), to.clone());
        Arrays.setAll(common.from, dimension -> Math.max(from[dimension], other.from[dimension]));
        Arrays.setAll(common.to, dimension -> Math.min(to[dimension], other.to[dimension]));
        return common;
    }

    /** What is left of this one outside another, in parts that do not meet. */
    List<Cuboid> minus(Cuboid other) {
        if (!meets(other)) {
            return List.of(this);
        }
        Cuboid hole = intersect(other);
        List<Cuboid> parts = new ArrayList<>();
        Cuboid rest = this;
        for (int dimension = 0; dimension < from.length; dimension++) {
            parts.add(rest.between(dimension, from[dimension], hole.from[dimension]));
            parts.add(rest.between(dimension, hole.to[dimension], to[dimension]));
            rest = rest.between(dimension, hole.from[dimension], hole.to[dimension]);
        }
        parts.removeIf(part -> part.volume() == 0);
        return parts;
    }

    /** Even parts, along the first dimension that has enough indices; or just itself. */
    List<Cuboid> split(int parts) {
        for (int dimension = 0; dimension < from.length; dimension++) {
            long length = length(dimension);
            if (length >= parts) {
                // Long cuts fall on multiples of 128, which keeps accesses wide and most blocks whole.
                long piece = Sizes.roundUp(Sizes.ceilDiv(length, parts), length >= 2048L * parts ? 128 : 1);
                List<Cuboid> result = new ArrayList<>();
                for (long start = from[dimension]; start < to[dimension]; start += piece) {
                    result.add(between(dimension, start, Math.min(start + piece, to[dimension])));
                }
                return result;
            }
        }
        return List.of(this);
    }

    private Cuboid between(int dimension, long start, long end) {
        Cuboid part = new Cuboid(from.clone(), to.clone());
        part.from[dimension] = start;
        part.to[dimension] = end;
        return part;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Cuboid that && Arrays.equals(from, that.from) && Arrays.equals(to, that.to);
    }

    @Override
    public int hashCode() {
        return 31 * Arrays.hashCode(from) + Arrays.hashCode(to);
    }

    @Override
    public String toString() {
        return IntStream.range(0, from.length)
                .mapToObj(dimension -> from[dimension] + ":" + to[dimension])
                .collect(Collectors.joining(", ", "[", "]"));
    }
}
