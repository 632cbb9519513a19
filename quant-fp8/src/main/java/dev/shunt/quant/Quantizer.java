package dev.shunt.quant;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.internal.Require;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.BlockKernels;
import dev.shunt.quant.internal.ScaleShapes;

/**
 * Quantizes and dequantizes tensors of one type by one recipe. The host and every GPU give the same bytes.
 *
 * <p>Calls enqueue work and return. They neither allocate nor synchronize, and may be captured in a graph. One thread
 * at a time may use a quantizer.
 */
public final class Quantizer {
    private final Backend device;
    private final Recipe recipe;
    private final BlockKernels kernels;

    private Quantizer(Backend device, Recipe recipe, DType dtype) {
        this.device = device;
        this.recipe = recipe;
        kernels = BlockKernels.forBothWays(device, recipe, dtype);
    }

    /**
     * Compiles and loads the kernels.
     *
     * @param dtype BF16, FP16 or FP32
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    public static Quantizer create(Device device, Recipe recipe, DType dtype) {
        Require.nonNull(device, "device");
        Require.nonNull(recipe, "recipe");
        Require.nonNull(dtype, "dtype");
        return new Quantizer(Backend.of(device), recipe, dtype);
    }

    /**
     * The payload and scales for values of this shape.
     *
     * @apiNote Not collective. It allocates and may block, so call it at set-up.
     */
    public Quantized allocate(ScaleLayout layout, long... shape) {
        Require.nonNull(layout, "layout");
        Require.nonNull(shape, "shape");
        long[] scaleShape = ScaleShapes.heldFor(layout, recipe, shape);
        long[] payloadShape = shape.clone();
        payloadShape[shape.length - 1] = BlockFormat.of(recipe).payloadLength(shape[shape.length - 1]);
        try (Cleanup onFailure = new Cleanup()) {
            Tensor payload = onFailure.add(device.allocate(recipe.payloadType(), payloadShape), Tensor::close);
            Tensor scales = ScaleShapes.allocate(device, layout, recipe.scaleType(), scaleShape);
            onFailure.transfer();
            return new Quantized(payload, scales, layout);
        }
    }

    /**
     * A block that holds a NaN or an infinity becomes all NaN, scale included. Other blocks are not affected.
     * Packed and swizzled scales get zeros in their padding.
     *
     * @apiNote Not collective. It only enqueues, allocating nothing, and may be captured.
     */
    public void quantize(Tensor values, Quantized result, Stream stream) {
        Require.nonNull(values, "values");
        Require.nonNull(result, "result");
        Require.nonNull(stream, "stream");
        kernels.quantize(values, result, stream);
    }

    /**
     * Multiplies in FP32 and rounds. A finite value saturates instead of becoming infinite.
     *
     * @apiNote Not collective. It only enqueues, allocating nothing, and may be captured.
     */
    public void dequantize(Quantized source, Tensor values, Stream stream) {
        Require.nonNull(source, "source");
        Require.nonNull(values, "values");
        Require.nonNull(stream, "stream");
        kernels.dequantize(source, values, stream);
    }
}
