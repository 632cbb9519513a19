package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.StridedTensor;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.args.DispatchTensors;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.internal.ScaleShapes;
import org.jspecify.annotations.Nullable;

/** Checks a dispatch's rows and scales against what its handle carries. It allocates only when it throws. */
final class DispatchChecker {
    private final CallChecker check;
    private final Geometry geometry;
    private final WindowTable windows;
    private final RowFormat format;
    private final int mostDirectTokens;
    private final DispatchTensors tensors = new DispatchTensors();
    private final long[] scaleShape = new long[3];
    private @Nullable Quantized forwarded;
    private @Nullable Quantized delivered;
    private String sentName = "";

    /** The last is the largest batch that can be written straight into the peers' outputs. */
    DispatchChecker(CallChecker check, Geometry geometry, WindowTable windows, RowFormat format, int mostDirectTokens) {
        this.check = check;
        this.geometry = geometry;
        this.windows = windows;
        this.format = format;
        this.mostDirectTokens = mostDirectTokens;
    }

    RowFormat format() {
        return format;
    }

    /** Checks what is sent, which has scales if it is {@code quantized}. */
    void load(String name, Tensor tokens, @Nullable Quantized quantized, int batch) {
        if (format.forwards() != (quantized != null)) {
            throw check.refusal(
                    quantized == null
                            ? "is on a handle that forwards scales, but got " + name + " with none; pass a Quantized"
                            : "got scales, but its handle forwards none; create one withForwardedDispatch");
        }
        check.stridedBatch(name, tokens, batch, format.inputType(), format.length());
        sentName = name;
        tensors.set(tokens, tokens);
        forwarded = quantized;
    }

    /** Then notes where the rows go, with any scales. */
    void receiveInto(Tensor rows, @Nullable Quantized quantized) {
        if (format.isScaled() != (quantized != null)) {
            throw check.refusal(
                    format.isScaled()
                            ? "delivers scales, but got nowhere to put them; use Received.withScales"
                            : "got received scales, but its handle delivers none; create one withQuantizedDispatch");
        }
        tensors.set(tensors.input(), rows);
        delivered = quantized;
    }

    /** Checks the rest, once the received rows' shape is known to be right and the other outputs are noted. */
    DispatchTensors seal(String receivedName) {
        check.written(receivedName, tensors.output());
        if (delivered != null) {
            checkScales("received scales", delivered);
            check.written("received scales", delivered.scales());
            tensors.setOutputScales(delivered);
        }
        check.read(sentName, StridedTensor.extentOf(tensors.input()));
        if (forwarded != null) {
            checkScales("the tokens' scales", forwarded);
            check.read("the tokens' scales", forwarded.scales());
            tensors.setInputScales(forwarded);
        }
        if (!geometry.stagesRows()) {
            checkZeroCopy(receivedName);
        }
        return tensors;
    }

    private void checkZeroCopy(String receivedName) {
        long batch = tensors.input().size(0);
        boolean mayDeliver = geometry.mayDeliver() && batch <= mostDirectTokens;
        if (batch == 0
                || tensors.inputWindowOffset(windows) != WindowTable.NO_WINDOW
                || (mayDeliver && tensors.outputWindowOffset(windows, true) != WindowTable.NO_WINDOW)) {
            return;
        }
        String direct = receivedName + " to be in a window";
        if (!mayDeliver) {
            direct = geometry.mayDeliver()
                    ? direct + " and a batch of at most " + Math.max(0, mostDirectTokens)
                    : direct + " and a transfer other than PULL";
        }
        String readable = sentName + " to be in a window and dense"
                + (format.forwards() ? ", with row-major scales in one too" : "");
        throw check.refusal("needs " + (format.quantizes() ? direct : readable + ", or else " + direct)
                + ", since zero-copy is ON; use Communicator.allocate or register, or ZeroCopy.AUTO");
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
