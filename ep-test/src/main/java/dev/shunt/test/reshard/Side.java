package dev.shunt.test.reshard;

import dev.shunt.device.DType;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.Sharding;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.IntFunction;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** What each rank has on one side of an entry. */
public interface Side {
    Optional<LocalShard> on(int rank);

    /** A tensor on a mesh of these ranks. A placement is a dimension, or -1 to replicate. */
    static Side onMesh(GlobalTensor tensor, DType dtype, int[] ranks, int[] mesh, int... placements) {
        Sharding sharding = Sharding.of(
                Mesh.of(ranks, mesh),
                Arrays.stream(placements)
                        .mapToObj(dimension -> dimension < 0 ? Sharding.replicate() : Sharding.shard(dimension))
                        .toArray(Sharding.Axis[]::new));
        return rank -> IntStream.range(0, ranks.length)
                .filter(index -> ranks[index] == rank)
                .boxed()
                .findFirst()
                .map(index -> {
                    Slice slice = Slice.ofMesh(tensor, mesh, placements, index);
                    return new LocalShard(
                            dtype,
                            slice.shape(),
                            List.of(slice),
                            Optional.of(sharding),
                            false,
                            DType.FP32,
                            ScaleLayout.ROW_MAJOR);
                });
    }

    /** On consecutive ranks. */
    static Side from(int firstRank, GlobalTensor tensor, DType dtype, int[] mesh, int... placements) {
        int size = Arrays.stream(mesh).reduce(1, Math::multiplyExact);
        return onMesh(
                tensor, dtype, IntStream.range(firstRank, firstRank + size).toArray(), mesh, placements);
    }

    /** On {@code count} consecutive ranks, each described by its index among them. */
    static Side of(int firstRank, int count, IntFunction<LocalShard> local) {
        return rank -> rank >= firstRank && rank < firstRank + count
                ? Optional.of(local.apply(rank - firstRank))
                : Optional.empty();
    }

    static Side none() {
        return rank -> Optional.empty();
    }

    default Side map(UnaryOperator<LocalShard> change) {
        return rank -> on(rank).map(change);
    }
}
