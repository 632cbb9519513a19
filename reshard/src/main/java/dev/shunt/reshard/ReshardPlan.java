package dev.shunt.reshard;

import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.internal.Require;
import dev.shunt.quant.Recipe;
import java.util.ArrayList;
import java.util.List;

/** Many tensors' reshards, checked together and fused, to be run again and again on the same memory. */
public final class ReshardPlan implements AutoCloseable {
    private final Resharder resharder;
    private final PlanCompiler.Made made;
    private int launches;
    private final Lifetime lifetime;

    ReshardPlan(Resharder resharder, PlanCompiler.Made made) {
        this.resharder = resharder;
        this.made = made;
        lifetime = new Lifetime("a reshard plan", null, made.memory()::close);
    }

    /**
     * Enqueues this rank's part. Sources may be reused, and targets read, once the stream has passed it. A rank waits
     * only for those that it exchanges data with, and all must run a resharder's plans in the same order. Runs follow
     * one another whatever their streams, but a graph's replays are for the caller to order.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    public void run(Stream stream) {
        Require.nonNull(stream, "stream");
        try {
            if (!lifetime.use()) {
                throw new IllegalStateException("the plan is closed");
            }
            launches = resharder.run(made, stream);
        } finally {
            Lifetime.endCall();
        }
    }

    PlanCompiler.Made made() {
        return made;
    }

    /** How many kernels, fills and network exchanges this rank's last run enqueued. */
    public int launches() {
        return launches;
    }

    /** The payload and scales that a run passes between different ranks, over all ranks. */
    public long linkBytes() {
        return made.linkBytes();
    }

    /** The part of that between nodes. */
    public long networkBytes() {
        return made.networkBytes();
    }

    /**
     * Waits for the resharder's runs. See {@link Graph#launch} for graphs that use it.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    public void close() {
        try {
            resharder.release(this);
        } finally {
            lifetime.end();
        }
    }

    /**
     * Each rank adds only what it holds or wants, in any order: sides are matched by the names of their global tensors.
     * A side that the rank has no part in is {@link Shard#NONE}.
     */
    public static final class Builder {
        private final Resharder resharder;
        private final List<Entry> entries = new ArrayList<>();

        Builder(Resharder resharder) {
            this.resharder = resharder;
        }

        /** Moves elements bit for bit; or from FP32 to a BF16 or FP16 target, rounding them before they are sent. */
        public Builder add(String name, Shard source, Shard target) {
            entries.add(Entry.plain(name, source, target));
            return this;
        }

        /**
         * The same, and asks for that rounding, as a {@linkplain ReshardConfig#withStrict strict} plan must on either
         * side.
         */
        public Builder addRounded(String name, Shard source, Shard target) {
            entries.add(Entry.rounded(name, source, target));
            return this;
        }

        /**
         * Quantizes on the way, with the result of quantizing the target's whole local tensor. An E4M3 target keeps the
         * payload, and needs {@link Shard#withScales}; one of the source's type gets it dequantized.
         */
        public Builder add(String name, Shard source, Shard target, Recipe recipe) {
            entries.add(Entry.quantized(name, source, target, recipe));
            return this;
        }

        /**
         * Moves a payload and its scales untouched. No shard may end inside a block.
         *
         * @param blocks only its blocks count: the scales may be of any type
         */
        public Builder addScaled(String name, Shard source, Shard target, Recipe blocks) {
            entries.add(Entry.scaled(name, source, target, blocks));
            return this;
        }

        /**
         * Checks all entries, on all ranks, before anything moves.
         *
         * @throws IllegalArgumentException on every rank, with every error of every entry
         * @apiNote Collective. It blocks and allocates, and cannot be captured.
         */
        public ReshardPlan build() {
            return resharder.build(entries);
        }
    }
}
