package dev.shunt.quant;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.Tensor;

/** A payload, and the scales that its blocks are to be multiplied by. */
public record Quantized(Tensor payload, Tensor scales, ScaleLayout scaleLayout) implements AutoCloseable {
    /** Shapes are checked when it is used. */
    public Quantized {
        requireNonNull(payload);
        requireNonNull(scales);
        requireNonNull(scaleLayout);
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
