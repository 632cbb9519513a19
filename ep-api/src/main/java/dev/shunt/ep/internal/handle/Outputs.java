package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Layout;
import org.jspecify.annotations.Nullable;

/** The outputs of a dispatch that a caller may leave out, which are then null. */
final class Outputs {
    private Outputs() {}

    static @Nullable Tensor countsOf(Received received) {
        if (!received.hasCounts()) {
            return null;
        }
        return received.layout() == Layout.EXPERT_MAJOR ? received.expertCounts() : received.rankCounts();
    }

    static @Nullable Tensor idsOf(Received received) {
        return received.hasIds() ? received.ids() : null;
    }

    static @Nullable Tensor weightsOf(Received received) {
        return received.hasWeights() ? received.weights() : null;
    }
}
