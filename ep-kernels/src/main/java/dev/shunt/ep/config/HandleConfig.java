package dev.shunt.ep.config;

import static java.util.Objects.requireNonNull;

import dev.shunt.ep.kernels.internal.Limit;
import java.util.OptionalInt;

/** What a handle is created with. Immutable: each {@code with} method returns a copy. All ranks must agree. */
public final class HandleConfig {
    private final Layout layout;
    private final int lane;
    private final OptionalInt maxTokens;

    private HandleConfig(Layout layout, int lane, OptionalInt maxTokens) {
        this.layout = layout;
        this.lane = lane;
        this.maxTokens = maxTokens;
    }

    /** On lane 0, with the group's {@code maxTokens}. */
    public static HandleConfig of(Layout layout) {
        return new HandleConfig(requireNonNull(layout), 0, OptionalInt.empty());
    }

    /** Handles on different lanes can be in flight together. */
    public HandleConfig withLane(int index) {
        return new HandleConfig(layout, index, maxTokens);
    }

    /** Fewer tokens than the group allows, for smaller buffers. */
    public HandleConfig withMaxTokens(int count) {
        return new HandleConfig(layout, lane, OptionalInt.of(Limit.MAX_TOKENS.check(count)));
    }

    public Layout layout() {
        return layout;
    }

    public int lane() {
        return lane;
    }

    public OptionalInt maxTokens() {
        return maxTokens;
    }
}
