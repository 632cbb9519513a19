package dev.shunt.checkpoint.internal.role;

import java.util.Optional;

/**
 * What a tensor is for.
 *
 * @param spare why it is not quantized unless that is asked for
 * @param hasExpertAxis whether its first dimension counts experts
 * @param split over tensor parallelism, if that is known
 * @param stage of a pipeline, if that is not its layer's
 * @param fusedInto the module that loaders make of it and other tensors
 */
public record Role(
        Kind kind,
        Optional<String> spare,
        boolean hasExpertAxis,
        Optional<Split> split,
        Optional<Stage> stage,
        Optional<String> fusedInto) {
    public enum Kind {
        LINEAR("a linear layer's weight"),
        EMBEDDING("the embeddings"),
        HEAD("the output head"),
        ROUTER("a router or classifier"),
        OTHER("not a linear layer's weight"),
        BIAS("a bias"),
        SCALES("a weight's scales"),
        /** Of a model with no type, and so judged by its name and shape. */
        UNTYPED("no model_type says what it is"),
        UNKNOWN("its role is unknown");

        private final String description;

        Kind(String description) {
            this.description = description;
        }

        public boolean isMatrix() {
            return this == LINEAR || this == EMBEDDING || this == HEAD || this == ROUTER;
        }

        public String description() {
            return description;
        }
    }

    public enum Stage {
        FIRST,
        LAST
    }

    public Role unspared() {
        return new Role(kind, Optional.empty(), hasExpertAxis, split, stage, fusedInto);
    }

    /** That of a tensor that goes wherever this one does. */
    Role ofCompanion(Kind companion, Optional<Split> itsSplit) {
        return new Role(companion, Optional.empty(), hasExpertAxis, itsSplit, stage, fusedInto);
    }
}
