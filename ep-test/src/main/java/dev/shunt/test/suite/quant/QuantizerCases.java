package dev.shunt.test.suite.quant;

import static dev.shunt.test.harness.check.Expect.refused;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ConvertKernel;
import dev.shunt.quant.internal.ConvertKernel.Instructions;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.QuantizerCheck;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.NarrowFloat;
import dev.shunt.test.suite.common.Case;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;

/** Quantizing, dequantizing and converting whole tensors. */
public final class QuantizerCases {
    private static final List<long[]> SHAPES = List.of(
            new long[] {256, 512},
            new long[] {3, 2880},
            new long[] {2, 130, 136},
            new long[] {131, 37},
            new long[] {1, 1},
            new long[] {0, 128},
            new long[] {5000});

    private QuantizerCases() {}

    public static List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (DType dtype : List.of(DType.BF16, DType.FP16, DType.FP32)) {
            cases.add(blocks(Recipe.fp8(1, 128), dtype));
            cases.add(blocks(Recipe.fp8(128, 128), dtype));
            cases.add(blocks(Recipe.mxfp8(), dtype));
            cases.add(blocks(Recipe.nvfp4(37.5f), dtype));
            cases.add(blocks(Recipe.fp8PerToken(), dtype));
        }
        List.of(
                        Recipe.fp8(128, 1),
                        Recipe.fp8(1, 128).withRoundScales(),
                        Recipe.fp8(1, Recipe.WHOLE),
                        Recipe.fp8(Recipe.WHOLE, 1),
                        Recipe.fp8(Recipe.WHOLE, Recipe.WHOLE),
                        Recipe.fp8(1, 1),
                        Recipe.fp8(2, 4),
                        Recipe.fp8(8, 64),
                        Recipe.fp8(16, 16),
                        Recipe.fp8(3, 100),
                        Recipe.fp8(5, 3),
                        Recipe.fp8(1, 256),
                        Recipe.fp8(1, 2500),
                        Recipe.mxfp8().along(0),
                        Recipe.fp8(1, 128).withE8m0Scales(),
                        Recipe.fp8(128, 128).withE8m0Scales(),
                        Recipe.fp8PerTensor(0.023f))
                .forEach(recipe -> cases.add(blocks(recipe, DType.BF16)));
        for (Instructions instructions : Instructions.values()) {
            cases.add(alone(
                    "conversions/" + instructions, (device, stream) -> conversions(device, stream, instructions)));
        }
        cases.add(alone("wrongTensorsAreRefused", QuantizerCases::refusals));
        return cases;
    }

    private static Case alone(String name, BiConsumer<Device, Stream> body) {
        return new Case("quantizer/" + name.replace(' ', '-'), 1, communicator -> {
            try (Stream stream = communicator.device().newStream()) {
                body.accept(communicator.device(), stream);
            }
        });
    }

    private static Case blocks(Recipe recipe, DType dtype) {
        // FP4 comes in pairs.
        List<long[]> shapes = SHAPES.stream().map(long[]::clone).toList();
        shapes.forEach(shape -> shape[shape.length - 1] +=
                shape[shape.length - 1] % Recipes.of(recipe).valuesPerByte());
        return alone(
                recipe + "/" + dtype,
                (device, stream) -> shapes.forEach(QuantizerCheck.of(device, stream, recipe, dtype)::runInEveryMode));
    }

    private static void conversions(Device device, Stream stream, Instructions instructions) {
        // Every BF16, and the floats on either side of it: so every tie, and every near miss.
        int[] bits = IntStream.range(0, 3 << 16)
                .map(index -> ((index / 3) << 16) + index % 3 - 1)
                .toArray();
        float[] values = Element.FP32.decode(bits);
        byte[] codes = new byte[256];
        IntStream.range(0, codes.length).forEach(code -> codes[code] = (byte) code);
        Conversion conversion = new Conversion(device, stream, instructions);

        Map<DType, NarrowFloat> formats =
                Map.of(DType.E4M3, NarrowFloat.E4M3, DType.E5M2, NarrowFloat.E5M2, DType.FP4X2, NarrowFloat.E2M1);
        formats.forEach((dtype, format) -> {
            int perByte = dtype == DType.FP4X2 ? 2 : 1;
            byte[] encoded = new byte[values.length / perByte];
            IntStream.range(0, values.length)
                    .forEach(i -> encoded[i / perByte] |= (byte) (format.encode(values[i]) << (i % perByte * 4)));
            conversion.expect(DType.FP32, Element.FP32.bytesOf(bits), dtype, encoded);
            int[] decoded = IntStream.range(0, codes.length * perByte)
                    .map(i -> Element.FP32.encode(format.decode((i / perByte) >> (i % perByte * 4))))
                    .toArray();
            conversion.expect(dtype, codes, DType.FP32, Element.FP32.bytesOf(decoded));
        });

        int[] powers = IntStream.range(0, codes.length)
                .map(code -> Element.FP32.encode(code == 255 ? Float.NaN : Math.scalb(1f, code - 127)))
                .toArray();
        conversion.expect(DType.E8M0, codes, DType.FP32, Element.FP32.bytesOf(powers));
        byte[] exponents = new byte[values.length];
        IntStream.range(0, values.length).forEach(i -> exponents[i] = (byte) e8m0Of(values[i]));
        conversion.expect(DType.FP32, Element.FP32.bytesOf(bits), DType.E8M0, exponents);
        expectEveryBf16(conversion);
    }

    private static void expectEveryBf16(Conversion conversion) {
        int[] bits = IntStream.range(0, 1 << Short.SIZE).toArray();
        float[] values = Element.BF16.decode(bits);
        byte[] codes = new byte[values.length];
        IntStream.range(0, values.length).forEach(i -> codes[i] = (byte) NarrowFloat.E4M3.encode(values[i]));
        byte[] source = Element.BF16.bytesOf(bits);
        conversion.expect(DType.BF16, source, DType.E4M3, codes);
        conversion.expect(DType.BF16, source, DType.FP16, Element.FP16.bytesOf(Element.FP16.encode(values)));
    }

    private static int e8m0Of(float value) {
        int code = 0;
        while (code < 254 && Math.scalb(1f, code - 127) < Math.abs(value)) {
            code++;
        }
        return Float.isNaN(value) ? 255 : code;
    }

    private record Conversion(Device device, Stream stream, Instructions instructions) {
        void expect(DType from, byte[] source, DType to, byte[] expected) {
            ConvertKernel kernel = new ConvertKernel(Backend.of(device), from, to, instructions);
            for (boolean misaligned : List.of(false, true)) {
                try (GuardedTensor input = guarded(from + " input", from, source.length, misaligned);
                        GuardedTensor output = guarded(from + " as " + to, to, expected.length, misaligned)) {
                    input.tensor().copyFrom(ByteBuffer.wrap(source), stream);
                    output.poison();
                    kernel.convert(input.tensor(), output.tensor(), stream);
                    output.expectAt(0, expected);
                    output.expectGuardsIntact();
                }
            }
        }

        private GuardedTensor guarded(String name, DType dtype, int bytes, boolean misaligned) {
            return new GuardedTensor(
                    name, size -> device.allocate(DType.UINT8, size), misaligned, stream, dtype, bytes / dtype.bytes());
        }
    }

    private static void refusals(Device device, Stream stream) {
        Quantizer quantizer = Quantizer.create(device, Recipe.fp8(1, 128), DType.BF16);
        try (Tensor values = device.allocate(DType.BF16, 6, 300);
                Quantized rows = quantizer.allocate(ScaleLayout.ROW_MAJOR, 6, 300);
                Quantized columns = quantizer.allocate(ScaleLayout.COLUMN_MAJOR, 6, 300)) {
            Expect.equal(columns.scales().toString(), "FP32[3, 8]", "the column-major scales");
            refused(() -> quantizer.quantize(rows.scales(), rows, stream), "BF16", "FP32[6, 3]");
            refused(() -> quantizer.quantize(values.slice(0, 5), rows, stream), "BF16[5, 300]", "E4M3[6, 300]");
            refused(
                    () -> quantizer.dequantize(new Quantized(rows.payload(), columns.scales()), values, stream),
                    "FP32[6, 3]");
            Tensor unpadded = Tensor.wrap(rows.scales().address(), DType.FP32, 3, 6);
            refused(
                    () -> quantizer.quantize(
                            values, new Quantized(rows.payload(), unpadded, ScaleLayout.COLUMN_MAJOR), stream),
                    "16 bytes");
            Tensor inPlace = Tensor.wrap(values.address(), DType.E4M3, 6, 300);
            refused(() -> quantizer.quantize(values, new Quantized(inPlace, rows.scales()), stream), "overlap");
            refused(() -> Quantizer.create(device, Recipe.mxfp8(), DType.INT32), "BF16, FP16 or FP32");
            refused(() -> quantizer.allocate(ScaleLayout.PACKED_COLUMN_MAJOR, 6, 300), "one byte", "withE8m0Scales");
            Quantizer tall = Quantizer.create(device, Recipe.fp8(128, 128).withE8m0Scales(), DType.BF16);
            refused(() -> tall.allocate(ScaleLayout.SWIZZLED_128X4, 6, 300), "blocks of one row");
            Quantizer fp4 = Quantizer.create(device, Recipe.nvfp4(1), DType.BF16);
            refused(() -> fp4.allocate(ScaleLayout.ROW_MAJOR, 6, 301), "pairs", "301");
            refused(() -> quantizer.quantize(values.sliceColumns(0, 128), rows, stream), "stride");
        }
    }
}
