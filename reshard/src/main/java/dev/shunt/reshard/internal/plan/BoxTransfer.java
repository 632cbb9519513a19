package dev.shunt.reshard.internal.plan;

import org.jspecify.annotations.Nullable;

/**
 * A box on its way from one view to another.
 *
 * @param fromIndex of its first element, in the dimensions of {@code from}
 * @param box in the indices of {@code to}
 * @param quantization if it is quantized on the way
 * @param likeness if its changes are tracked: for a quantized target its {@link Declaration#likeness}, and otherwise
 *     empty
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record BoxTransfer(
        View from,
        long[] fromIndex,
        View to,
        Cuboid box,
        @Nullable TargetQuantization quantization,
        Way way,
        @Nullable String likeness) {
    public enum Way {
        /** The source writes the target. */
        PUSHED,
        /** The target reads the source. */
        PULLED,
        STAGED
    }
}
