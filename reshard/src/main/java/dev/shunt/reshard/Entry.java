package dev.shunt.reshard;

import dev.shunt.internal.Require;
import dev.shunt.quant.Recipe;
import org.jspecify.annotations.Nullable;

/** What one rank holds and wants under one index of a plan. */
record Entry(
        String name, Shard source, Shard target, @Nullable Recipe recipe, Kind kind) {
    enum Kind {
        PLAIN,
        ROUNDED,
        SCALED
    }

    Entry {
        Require.nonNull(name, "name");
        Require.nonNull(source, "source");
        Require.nonNull(target, "target");
    }

    static Entry plain(String name, Shard source, Shard target) {
        return new Entry(name, source, target, null, Kind.PLAIN);
    }

    static Entry rounded(String name, Shard source, Shard target) {
        return new Entry(name, source, target, null, Kind.ROUNDED);
    }

    static Entry quantized(String name, Shard source, Shard target, Recipe recipe) {
        return new Entry(name, source, target, Require.nonNull(recipe, "recipe"), Kind.PLAIN);
    }

    static Entry scaled(String name, Shard source, Shard target, Recipe blocks) {
        return new Entry(name, source, target, Require.nonNull(blocks, "blocks"), Kind.SCALED);
    }

    boolean isScaled() {
        return kind == Kind.SCALED;
    }
}
