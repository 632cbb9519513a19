package dev.shunt.reshard;


import org.jspecify.annotations.Nullable;
import dev.shunt.quant.Recipe;
import static java.util.Objects.requireNonNull;

/** What one rank holds and wants under one index of a plan. */
record Entry(String name, Shard source, Shard target, @Nullable Recipe recipe, boolean scaled) {
    Entry {
        requireNonNull(name);
        requireNonNull(source);
        requireNonNull(target);
    }
}
