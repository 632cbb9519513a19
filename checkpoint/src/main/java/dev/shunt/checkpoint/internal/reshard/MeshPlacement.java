package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.Sharding;
import java.util.List;
import java.util.stream.IntStream;

/**
 * How a tensor lies on consecutive ranks, as files and flags say it.
 *
 * @param placements for each axis of the mesh, a dimension, or {@link #REPLICATE}
 */
public record MeshPlacement(int firstRank, List<Integer> mesh, List<Integer> placements) {
    public static final int REPLICATE = -1;

    public Sharding sharding() {
        return Sharding.of(
                Mesh.startingAt(
                        firstRank, mesh.stream().mapToInt(Integer::intValue).toArray()),
                placements.stream()
                        .map(dimension -> dimension == REPLICATE ? Sharding.replicate() : Sharding.shard(dimension))
                        .toArray(Sharding.Axis[]::new));
    }

    public int ranks() {
        return sharding().mesh().ranks().length;
    }

    /** How many ranks have each part. */
    public int replicas() {
        return IntStream.range(0, mesh.size())
                .filter(axis -> placements.get(axis) == REPLICATE)
                .map(mesh::get)
                .reduce(1, Math::multiplyExact);
    }

    /** For one tensor: an axis that cannot split it replicates it. */
    MeshPlacement fittedTo(ModelTensor tensor) {
        return new MeshPlacement(
                firstRank,
                mesh,
                placements.stream()
                        .map(dimension ->
                                dimension != REPLICATE && tensor.canBeSplitAlong(dimension) ? dimension : REPLICATE)
                        .toList());
    }
}
