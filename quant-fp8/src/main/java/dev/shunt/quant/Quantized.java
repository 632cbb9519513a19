package dev.shunt.quant;

import dev.shunt.device.Tensor;
import dev.shunt.internal.Require;

/** A payload, and the scales that its blocks are to be multiplied by. */
public record Quantized(Tensor payload, Tensor scales, ScaleLayout scaleLayout) implements AutoCloseable {
    /** Shapes are checked when it is used. */
    public Quantized {
        Require.nonNull(payload, "payload");
        Require.nonNull(scales, "scales");
        Require.nonNull(scaleLayout, "scaleLayout");
    }

    /** With row-major scales. */
    public Quantized(Tensor payload, Tensor scales) {
        this(payload, scales, ScaleLayout.ROW_MAJOR);
    }

    /**
     * Closes both tensors.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    public void close() {
        payload.close();
        scales.close();
    }
}
