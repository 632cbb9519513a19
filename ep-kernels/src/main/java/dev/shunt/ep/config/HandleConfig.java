package dev.shunt.ep.config;

import static java.util.Objects.requireNonNull;

import dev.shunt.ep.kernels.internal.Limit;
import java.util.OptionalInt;

/** What a handle is created with. Immutable: each {@code with} method returns a copy. All ranks must agree. */
public final class HandleConfig {
    private final Layout layout;
    private final int lane;
    private final OptionalInt maxTokens;
    private final int alignment;
    private final OptionalInt capacity;
    private final Overflow overflow;
    private final boolean weightsInCombine;

    private HandleConfig(
            Layout layout,
            int lane,
            OptionalInt maxTokens,
            int alignment,
            OptionalInt capacity,
            Overflow overflow,
            boolean weightsInCombine) {
        this.layout = layout;
        this.lane = lane;
        this.maxTokens = maxTokens;
        this.alignment = alignment;
        this.capacity = capacity;
        this.overflow = overflow;
        this.weightsInCombine = weightsInCombine;
    }

    /** On lane 0, with the group's {@code maxTokens}, no padding, and room for the worst case. */
    public static HandleConfig of(Layout layout) {
        return new HandleConfig(
                requireNonNull(layout), 0, OptionalInt.empty(), 1, OptionalInt.empty(), Overflow.FAIL, false);
    }

    /** Handles on different lanes can be in flight together. */
    public HandleConfig withLane(int index) {
        return new HandleConfig(layout, index, maxTokens, alignment, capacity, overflow, weightsInCombine);
    }

    /** Fewer tokens than the group allows, for smaller buffers. */
    public HandleConfig withMaxTokens(int count) {
        OptionalInt checked = OptionalInt.of(Limit.MAX_TOKENS.check(count));
        return new HandleConfig(layout, lane, checked, alignment, capacity, overflow, weightsInCombine);
    }

    /** High throughput, expert-major: pads each expert's rows with zeros, to a multiple of this power of two. */
    public HandleConfig withAlignment(int rows) {
        if (Integer.bitCount(Limit.ALIGNMENT.check(rows)) != 1) {
            throw new IllegalArgumentException("alignment must be a power of two, but is " + rows);
        }
        return new HandleConfig(layout, lane, maxTokens, rows, capacity, overflow, weightsInCombine);
    }

    /** High throughput: a rank receives at most this many rows, padding included. */
    public HandleConfig withCapacity(int rows, Overflow policy) {
        OptionalInt checked = OptionalInt.of(Limit.CAPACITY.check(rows));
        return new HandleConfig(layout, lane, maxTokens, alignment, checked, requireNonNull(policy), weightsInCombine);
    }

    /** Expert-major: combine multiplies each row by its weight, as with low latency it always does. */
    public HandleConfig withWeightsInCombine() {
        return new HandleConfig(layout, lane, maxTokens, alignment, capacity, overflow, true);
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

    public int alignment() {
        return alignment;
    }

    public OptionalInt capacity() {
        return capacity;
    }

    public Overflow overflow() {
        return overflow;
    }

    public boolean weightsInCombine() {
        return weightsInCombine;
    }
}
