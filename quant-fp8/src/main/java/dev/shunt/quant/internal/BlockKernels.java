package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.Trace;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;

/** Checks the calls of a {@code Quantizer}, and sees their tensors as matrices for {@link MatrixKernels}. */
public final class BlockKernels {
    private final Recipe recipe;
    private final BlockFormat blocks;
    private final QuantizerTypes types;
    private final TensorChecker quantizing;
    private final TensorChecker dequantizing;

    // Whether a dimension that is counted from the front is the last shows only in a call, so both may be needed.
    private final MatrixKernels alongLast;
    private final MatrixKernels alongOther;

    private final Matrices matrices = new Matrices();
    private final long[] scaleShape = new long[DenseTensor.MAX_DIMENSIONS];

    private BlockKernels(Backend device, Recipe recipe, QuantizerTypes types, boolean quantizes) {
        if (!FloatTypes.isWide(types.values())) {
            throw new IllegalArgumentException("values must be BF16, FP16 or FP32, but dtype is " + types.values());
        }
        this.recipe = recipe;
        this.types = types;
        blocks = BlockFormat.of(recipe);
        matrices.givenScale(blocks.givenScale());
        quantizing = new TensorChecker(device, "quantize");
        dequantizing = new TensorChecker(device, "dequantize");
        alongOther =
                new MatrixKernels(device, BlockFormat.asLaid(recipe).withScaleType(types.scales()), types, quantizes);
        alongLast = recipe.dimension() < 0
                ? alongOther
                : new MatrixKernels(device, BlockFormat.of(recipe).withScaleType(types.scales()), types, quantizes);
    }

    public static BlockKernels forBothWays(Backend device, Recipe recipe, DType dtype) {
        return new BlockKernels(
                device, recipe, new QuantizerTypes(dtype, recipe.payloadType(), recipe.scaleType()), true);
    }

    /** For what others have quantized: E4M3 or E5M2, with scales of any float type. */
    public static BlockKernels forDequantizing(Backend device, Recipe recipe, QuantizerTypes types) {
        return new BlockKernels(device, recipe, types, false);
    }

    public void quantize(Tensor values, Quantized result, Stream stream) {
        try {
            Trace.Span span = Trace.operation();
            if (describe(quantizing, values, result, stream)) {
                clearPadding(values, result, stream);
                kernelsFor(values).quantize(matrices, stream);
            }
            span.end("quantize", Trace.NO_RANK, result.payload().bytes());
        } finally {
            Lifetime.endCall();
        }
    }

    public void dequantize(Quantized source, Tensor values, Stream stream) {
        try {
            Trace.Span span = Trace.operation();
            if (describe(dequantizing, values, source, stream)) {
                kernelsFor(values).dequantize(matrices, stream);
            }
            span.end("dequantize", Trace.NO_RANK, source.payload().bytes());
        } finally {
            Lifetime.endCall();
        }
    }

    private void clearPadding(Tensor values, Quantized result, Stream stream) {
        long held = values.bytes()
                / values.dtype().bytes()
                / values.size(values.dimensions() - 1)
                * scaleShape[values.dimensions() - 1];
        if (ScaleShapes.isTiled(result.scaleLayout()) && result.scales().bytes() > held) {
            ((BackendStream) stream)
                    .fill(result.scales().address(), result.scales().bytes(), (byte) 0);
        }
    }

    private MatrixKernels kernelsFor(Tensor values) {
        return axisOf(values) == values.dimensions() - 1 ? alongLast : alongOther;
    }

    private int axisOf(Tensor values) {
        return recipe.dimension() < 0 ? values.dimensions() + recipe.dimension() : recipe.dimension();
    }

    /** Returns whether there is anything to do. */
    private boolean describe(TensorChecker check, Tensor values, Quantized quantized, Stream stream) {
        check.stream(stream);
        checkTensors(check, values, quantized);
        Tensor scales = quantized.scales();
        ScaleLayout layout = quantized.scaleLayout();
        int last = values.dimensions() - 1;
        int rowAxis = Math.min(axisOf(values), last - 1);
        if (layout == ScaleLayout.COLUMN_MAJOR && rowAxis != last - 1) {
            throw check.refusal("has column-major scales only for blocks over the last two dimensions, but " + recipe
                    + " is given " + values + "; use ROW_MAJOR");
        }
        if (values.bytes() == 0) {
            return false;
        }

        int count = product(check, values, 0, rowAxis);
        int rows = product(check, values, Math.max(rowAxis, 0), rowAxis + 1);
        int columns = product(check, values, rowAxis + 1, last + 1);
        matrices.at(values.address(), quantized.payload().address(), scales.address())
                .shape(count, rows, columns)
                .tiling(ScaleShapes.tilingOf(layout));
        if (rowAxis < last - 1) {
            matrices.strides(scaleShape[rowAxis] * columns, columns, 1);
        } else {
            matrices.strides(
                    ScaleShapes.matrixStride(scales, layout),
                    ScaleShapes.rowStride(scales, layout),
                    ScaleShapes.columnStride(scales, layout));
        }
        return true;
    }

    private void checkTensors(TensorChecker check, Tensor values, Quantized quantized) {
        Tensor payload = quantized.payload();
        Tensor scales = quantized.scales();
        check.tensor("the values", values, types.values());
        check.tensor("the payload", payload, types.payload());
        check.tensor("the scales", scales, scales.dtype());
        int axis = axisOf(values);
        int dimensions = values.dimensions();
        if (axis < 0 || axis >= dimensions) {
            throw check.refusal(
                    "by " + recipe + " needs dimension " + recipe.dimension() + ", which " + values + " lacks");
        }
        ScaleShapes.checkSuits(quantized.scaleLayout(), recipe, dimensions);
        int blockRows = ScaleShapes.isTiled(quantized.scaleLayout()) ? 1 : recipe.blockRows();
        for (int dimension = 0; dimension < dimensions; dimension++) {
            long length = dimension == axis ? blocks.payloadLength(values.size(dimension)) : values.size(dimension);
            if (payload.dimensions() != dimensions || payload.size(dimension) != length) {
                throw check.refusal("needs a payload of the shape of " + values
                        + (blocks.valuesPerByte() == 1 ? "" : ", with rows half as long") + ", but got " + payload);
            }
            int block = dimension == axis ? recipe.blockColumns() : dimension == axis - 1 ? blockRows : 1;
            scaleShape[dimension] = Sizes.ceilDiv(values.size(dimension), block);
        }
        if (!ScaleShapes.fits(scales, quantized.scaleLayout(), types.scales(), scaleShape, dimensions)) {
            throw check.refusal("of " + values + " by " + recipe + " needs scales of "
                    + ScaleShapes.describe(quantized.scaleLayout(), types.scales(), scaleShape, dimensions)
                    + ", but got "
                    + scales);
        }
        check.disjoint("the values and the payload", values, payload);
        check.disjoint("the values and the scales", values, scales);
        check.disjoint("the payload and the scales", payload, scales);
    }

    private static int product(TensorChecker check, Tensor tensor, int from, int to) {
        long product = 1;
        for (int dimension = from; dimension < to; dimension++) {
            product *= tensor.size(dimension);
        }
        if (product > BlockFormat.MAX_LENGTH) {
            throw check.refusal("takes at most " + BlockFormat.MAX_LENGTH + " rows, columns or matrices, but " + tensor
                    + " has " + product + "; split it");
        }
        return (int) product;
    }
}
