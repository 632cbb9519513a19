package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import org.jspecify.annotations.Nullable;

/**
 * All the memory that a low-latency handle's kernels use on one rank, apart from the caller's tensors.
 *
 * @param marked any buffer, if the handle never marks
 * @param sharesCounts whether a peer is sent every bucket's count, and not only its own
 */
record LaneBinding(
        Binding base,
        LaneBuffer routing,
        LaneBuffer marked,
        boolean sharesCounts,
        @Nullable RankMask mask) {
    BufferLayout layout() {
        return BufferLayout.of(base);
    }
}
