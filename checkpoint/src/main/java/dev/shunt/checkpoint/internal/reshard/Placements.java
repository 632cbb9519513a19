package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.rank.Slice;
import java.util.Optional;
import java.util.stream.Collectors;

/** Where each tensor of a model is on the source's ranks, which come first, and on the target's. */
public interface Placements {
    int sourceRanks();

    int targetRanks();

    MeshPlacement sourceOf(ModelTensor tensor);

    MeshPlacement targetOf(ModelTensor tensor);

    /** The part that a target gets, counted from 0. It may be other than an even split. */
    default Optional<Slice> sliceOf(ModelTensor tensor, int target) {
        return targetOf(tensor)
                .sharding()
                .boxOf(sourceRanks() + target, tensor.lengths())
                .map(Slice::of);
    }

    /** How the targets get it, and why. */
    default String describe(ModelTensor tensor) {
        return targetOf(tensor).placements().stream()
                .map(dimension -> dimension == MeshPlacement.REPLICATE ? "replicate" : "split dimension " + dimension)
                .collect(Collectors.joining(", then ", "", " (--dst-placement, where it has the dimensions)"));
    }

    /** The same for every tensor that has the dimensions. */
    static Placements uniform(MeshPlacement source, MeshPlacement target) {
        return new Placements() {
            @Override
            public int sourceRanks() {
                return source.ranks();
            }

            @Override
            public int targetRanks() {
                return target.ranks();
            }

            @Override
            public MeshPlacement sourceOf(ModelTensor tensor) {
                return source.fittedTo(tensor);
            }

            @Override
            public MeshPlacement targetOf(ModelTensor tensor) {
                return target.fittedTo(tensor);
            }
        };
    }
}
