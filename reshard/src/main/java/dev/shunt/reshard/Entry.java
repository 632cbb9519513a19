package dev.shunt.reshard;

import static java.util.Objects.requireNonNull;

import dev.shunt.quant.Recipe;
import org.jspecify.annotations.Nullable;

/** What one rank holds and wants under one index of a plan. */
record Entry(
        String name, Shard source, Shard target, @Nullable Recipe recipe, boolean scaled) {
    Entry {
        requireNonNull(name);
        requireNonNull(source);
        requireNonNull(target);
    }
}
