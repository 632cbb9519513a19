package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ScaleShapes;
import org.jspecify.annotations.Nullable;

/** Checks a dispatch's rows and scales against what its handle carries. It allocates only when it throws. */
final class DispatchChecker {
    private final CallChecker check;
    private final Geometry geometry;
    private final RowFormat format;
    private final DispatchTensors tensors = new DispatchTensors();
    private final long[] scaleShape = new long[3];
    private @Nullable Quantized forwarded;

    DispatchChecker(CallChecker check, Geometry geometry) {
        this.check = check;
        this.geometry = geometry;
        format = geometry.dispatchRows();
    }

    RowFormat format() {
        return format;
    }

    /** Checks what is sent, which has scales if it is {@code quantized}. */
    void load(Tensor tokens, @Nullable Quantized quantized, Received received, int batch) {
        if (format.forwards() != (quantized != null)) {
            throw check.refusal(
                    quantized == null
                            ? "is on a handle that forwards scales, but got tokens with none; pass a Quantized"
                            : "got scales, but its handle forwards none; create one withForwardedDispatch");
        }
        check.batch("tokens", tokens, batch, format.inputType(), format.length());
        check.arrangement(received);
        if (format.isScaled() != received.hasScales()) {
            throw check.refusal(
                    format.isScaled()
                            ? "delivers scales, but got nowhere to put them; use Received.withScales"
                            : "got received scales, but its handle delivers none; create one withQuantizedDispatch");
        }
        tensors.set(tokens, received.tokens());
        forwarded = quantized;
        if (quantized != null) {
            checkScales("the tokens' scales", quantized);
            tensors.setInputScales(quantized);
        }
    }

    /** Checks the rest, once the received tensors' shapes are known to be right and the other outputs are noted. */
    DispatchTensors seal(Received received) {
        check.written("received tokens", received.tokens());
        if (received.hasScales()) {
            checkScales("received scales", received.quantized());
            check.written("received scales", received.quantized().scales());
            tensors.setOutputScales(received.quantized());
        }
        check.read("tokens", tensors.input());
        check.inputWindowOffset("tokens", tensors.input());
        if (forwarded != null) {
            check.read("the tokens' scales", forwarded.scales());
            check.inputWindowOffset("the tokens' scales", forwarded.scales());
            if (!geometry.stagesRows() && forwarded.scaleLayout() != ScaleLayout.ROW_MAJOR) {
                throw check.refusal(
                        "needs the tokens' scales to be row-major, since zero-copy is ON; or use ZeroCopy.AUTO");
            }
        }
        return tensors;
    }

    private void checkScales(String name, Quantized rows) {
        int dimensions = rows.payload().dimensions();
        for (int dimension = 0; dimension < dimensions; dimension++) {
            scaleShape[dimension] = dimension == dimensions - 1
                    ? format.scales()
                    : rows.payload().size(dimension);
        }
        if (!ScaleShapes.fits(rows.scales(), rows.scaleLayout(), format.scaleType(), scaleShape, dimensions)) {
            throw check.refusal("needs " + name + " to be "
                    + ScaleShapes.describe(rows.scaleLayout(), format.scaleType(), scaleShape, dimensions)
                    + ", but got "
                    + rows.scales());
        }
        Limit.SCALES.check(rows.scales().bytes() / format.scaleType().bytes());
        check.usable(name, rows.scales());
    }
}
