package dev.shunt.test.harness.quant;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.reference.Element;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;

/** Quantizes and dequantizes random tensors, and compares every byte with the reference. */
public record QuantizerCheck(Device device, Stream stream, Recipe recipe, DType dtype, Quantizer quantizer) {
    public static QuantizerCheck of(Device device, Stream stream, Recipe recipe, DType dtype) {
        return new QuantizerCheck(device, stream, recipe, dtype, Quantizer.create(device, recipe, dtype));
    }

    /** In every layout that the scales can have, and with misaligned buffers. */
    public void runInEveryMode(long... shape) {
        run(ScaleLayout.ROW_MAJOR, false, shape);
        run(ScaleLayout.ROW_MAJOR, true, shape);
        if (shape.length > 1 && Math.floorMod(recipe.dimension(), shape.length) >= shape.length - 2) {
            run(ScaleLayout.COLUMN_MAJOR, false, shape);
        }
        if (shape.length > 1 && recipe.dimension() == -1 && recipe.scaleType().bytes() == 1) {
            run(ScaleLayout.PACKED_COLUMN_MAJOR, false, shape);
            run(recipe.blockRows() == 1 ? ScaleLayout.SWIZZLED_128X4 : ScaleLayout.PACKED_COLUMN_MAJOR, true, shape);
        }
    }

    public void run(ScaleLayout layout, boolean misaligned, long... shape) {
        try (Cleanup cleanup = new Cleanup()) {
            GuardedAllocator allocator = (name, type, lengths) -> {
                GuardedTensor tensor = new GuardedTensor(
                        recipe + ": " + name,
                        bytes -> device.allocate(DType.UINT8, bytes),
                        misaligned,
                        stream,
                        type,
                        lengths);
                tensor.poison();
                return cleanup.add(tensor, GuardedTensor::close);
            };
            DType scaleType = recipe.scaleType();
            GuardedTensor input = allocator.allocate("input", dtype, shape);
            long[] payloadShape = shape.clone();
            payloadShape[shape.length - 1] /= Recipes.of(recipe).valuesPerByte();
            GuardedTensor payload = allocator.allocate("payload", recipe.payloadType(), payloadShape);
            GuardedTensor scales = allocator.allocate(
                    "scales", layout.typeFor(scaleType), ScaleMatrix.shapeFor(layout, scaleType, recipe, shape));
            GuardedTensor output = allocator.allocate("output", dtype, shape);
            Element element = Recipes.elementOf(dtype);
            QuantizedResult expected = new QuantizedResult(
                    recipe,
                    element,
                    shape,
                    (first, count) -> element.variedRow(new SplittableRandom(first), count, first % 3 == 1));
            expected.writeInput(input);

            Quantized quantized = new Quantized(payload.tensor(), scales.tensor(), layout);
            quantizer.quantize(input.tensor(), quantized, stream);
            quantizer.dequantize(quantized, output.tensor(), stream);

            expected.check(
                    Optional.of(payload),
                    Optional.of(scales),
                    layout,
                    ScaleMatrix.TILED.contains(layout) ? 0 : GuardedTensor.POISON,
                    Optional.of(output));
            List.of(input, payload, scales, output).forEach(GuardedTensor::expectGuardsIntact);
        }
    }
}
