package dev.shunt.reshard;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.internal.Require;
import java.util.Arrays;
import java.util.Optional;
import java.util.stream.IntStream;

/** Ranks, arranged along any number of axes. Immutable. */
public final class Mesh {
    private final int[] ranks;
    private final int[] shape;

    private Mesh(int[] ranks, int[] shape) {
        this.ranks = ranks;
        this.shape = shape;
    }

    /** {@code ranks} are in row-major order, and all different. */
    public static Mesh of(int[] ranks, int... shape) {
        Require.nonNull(ranks, "ranks");
        Require.nonNull(shape, "shape");
        if (sizeOf(shape) != ranks.length) {
            throw new IllegalArgumentException("a mesh of shape " + Arrays.toString(shape) + " has " + sizeOf(shape)
                    + " ranks, but got " + ranks.length);
        }
        if (Arrays.stream(ranks).filter(rank -> rank >= 0).distinct().count() != ranks.length) {
            throw new IllegalArgumentException(
                    "the ranks of a mesh are all different, and none is negative, but got " + Arrays.toString(ranks));
        }
        return new Mesh(ranks.clone(), shape.clone());
    }

    /** Of consecutive ranks. */
    public static Mesh startingAt(int firstRank, int... shape) {
        Require.nonNull(shape, "shape");
        return of(
                IntStream.range(0, sizeOf(shape))
                        .map(index -> firstRank + index)
                        .toArray(),
                shape);
    }

    /** The same ranks, with the axes in reverse order. FSDP2 over tensor parallelism shards in this order. */
    public Mesh transposed() {
        int[] reversed = IntStream.range(0, shape.length)
                .map(axis -> shape[shape.length - 1 - axis])
                .toArray();
        int[] moved = new int[ranks.length];
        for (int index = 0; index < ranks.length; index++) {
            int[] coordinates = coordinatesAt(index);
            int place = 0;
            for (int axis = shape.length - 1; axis >= 0; axis--) {
                place = place * shape[axis] + coordinates[axis];
            }
            moved[place] = ranks[index];
        }
        return new Mesh(moved, reversed);
    }

    /** In row-major order. */
    public int[] ranks() {
        return ranks.clone();
    }

    /** A copy of the length of each axis. */
    public int[] shape() {
        return shape.clone();
    }

    Optional<int[]> coordinatesOf(int rank) {
        return IntStream.range(0, ranks.length)
                .filter(index -> ranks[index] == rank)
                .mapToObj(this::coordinatesAt)
                .findFirst();
    }

    private int[] coordinatesAt(int index) {
        int[] coordinates = new int[shape.length];
        int rest = index;
        for (int axis = shape.length - 1; axis >= 0; axis--) {
            coordinates[axis] = rest % shape[axis];
            rest /= shape[axis];
        }
        return coordinates;
    }

    private static int sizeOf(int[] shape) {
        double size = Arrays.stream(shape).asDoubleStream().reduce(1, (left, right) -> left * right);
        if (size > Topology.MAX_RANKS || Arrays.stream(shape).anyMatch(length -> length < 1)) {
            throw new IllegalArgumentException("a mesh has from 1 to " + Topology.MAX_RANKS
                    + " ranks, and no empty axis, but its shape is " + Arrays.toString(shape));
        }
        return (int) size;
    }

    @Override
    public String toString() {
        return "mesh " + Arrays.toString(shape) + " of ranks " + Arrays.toString(ranks);
    }
}
