package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;

/** Where each tensor of a model is on the source's ranks, which come first, and on the target's. */
public interface Placements {
    int sourceRanks();

    int targetRanks();

    MeshPlacement sourceOf(ModelTensor tensor);

    MeshPlacement targetOf(ModelTensor tensor);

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
