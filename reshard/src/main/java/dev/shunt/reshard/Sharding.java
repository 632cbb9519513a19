package dev.shunt.reshard;

import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Sizes;
import dev.shunt.internal.Require;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * How a tensor lies on a mesh. Immutable. Splits are PyTorch DTensor's: pieces of {@code ceil(n / parts)}, so the last
 * can be short or empty. Axes that shard the same dimension split it in their order.
 */
public final class Sharding {
    private final Mesh mesh;
    private final List<Axis> axes;

    /** What one axis of a mesh does. */
    public static final class Axis {
        private static final Axis REPLICATE = new Axis(-1);

        private final int dimension;

        private Axis(int dimension) {
            this.dimension = dimension;
        }

        @Override
        public String toString() {
            return dimension < 0 ? "R" : "S" + dimension;
        }
    }

    private Sharding(Mesh mesh, List<Axis> axes) {
        this.mesh = mesh;
        this.axes = axes;
    }

    /** With one of {@link #replicate} and {@link #shard} for each axis of the mesh. */
    public static Sharding of(Mesh mesh, Axis... axes) {
        Require.nonNull(mesh, "mesh");
        Require.noNulls(axes, "axes");
        if (axes.length != mesh.shape().length) {
            throw new IllegalArgumentException("a mesh of shape " + Arrays.toString(mesh.shape()) + " needs "
                    + mesh.shape().length + " placements, one for each axis, but got " + Arrays.toString(axes));
        }
        return new Sharding(mesh, List.of(axes));
    }

    /** Every rank along the axis has the same part. */
    public static Axis replicate() {
        return Axis.REPLICATE;
    }

    /** The ranks along the axis split this dimension of the tensor. */
    public static Axis shard(int dimension) {
        if (dimension < 0 || dimension >= DenseTensor.MAX_DIMENSIONS) {
            throw new IllegalArgumentException(
                    "a dimension is from 0 to " + (DenseTensor.MAX_DIMENSIONS - 1) + ", but got " + dimension);
        }
        return new Axis(dimension);
    }

    /** The ranks that it is on. */
    public Mesh mesh() {
        return mesh;
    }

    /** A rank's part of a tensor of this shape; nothing if the rank is not in the mesh. */
    public Optional<Box> boxOf(int rank, long... globalShape) {
        Require.nonNull(globalShape, "globalShape");
        if (axes.stream().anyMatch(axis -> axis.dimension >= globalShape.length)) {
            throw new IllegalArgumentException(
                    "placements " + axes + " shard a dimension that shape " + Arrays.toString(globalShape) + " lacks");
        }
        int[] parts = mesh.shape();
        return mesh.coordinatesOf(rank).map(coordinates -> {
            Box box = Box.whole(globalShape);
            for (int axis = 0; axis < parts.length; axis++) {
                int dimension = axes.get(axis).dimension;
                if (dimension >= 0) {
                    long length = box.shape()[dimension];
                    long piece = Sizes.ceilDiv(length, parts[axis]);
                    long start = Math.min(length, piece * coordinates[axis]);
                    box = box.narrow(dimension, start, Math.min(piece, length - start));
                }
            }
            return box;
        });
    }

    @Override
    public String toString() {
        return axes + " on " + mesh;
    }
}
