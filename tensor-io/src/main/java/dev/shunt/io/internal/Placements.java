package dev.shunt.io.internal;

/** Where each tensor of a model is on the source's ranks, which come first, and on the target's. */
public interface Placements {
    int sourceRanks();

    int targetRanks();

    Spread sourceOf(ModelTensor tensor);

    Spread targetOf(ModelTensor tensor);

    /** The same for every tensor that has the dimensions. */
    static Placements uniform(Spread source, Spread target) {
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
            public Spread sourceOf(ModelTensor tensor) {
                return source.fittedTo(tensor);
            }

            @Override
            public Spread targetOf(ModelTensor tensor) {
                return target.fittedTo(tensor);
            }
        };
    }
}
