package dev.shunt.ep;

import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;

/**
 * The gradients of some rows and of their top-k weights.
 *
 * @param rows {@code [N, H]} on the experts' side, and {@code [B, H]} at the source rank, in the type of the tokens
 * @param weights FP32: on the experts' side shaped as {@link Received#weights()}, and {@code [B, K]} at the source rank
 */
public record Gradients(Tensor rows, Tensor weights) {
    /** It borrows both tensors. */
    public Gradients {
        Require.nonNull(rows, "rows");
        Require.nonNull(weights, "weights");
    }
}
