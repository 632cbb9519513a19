package dev.shunt.test.harness;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.Element;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Quantizes and dequantizes random tensors, and compares every byte with the reference. */
public record QuantizerCheck(Device device, Stream stream, Recipe recipe, DType dtype, Quantizer quantizer) {
    public static QuantizerCheck of(Device device, Stream stream, Recipe recipe, DType dtype) {
        return new QuantizerCheck(device, stream, recipe, dtype, Quantizer.create(device, recipe, dtype));
    }

    /** In both layouts of the scales where there are two, and with misaligned buffers. */
    public void runInEveryMode(long... shape) {
        run(ScaleLayout.ROW_MAJOR, false, shape);
        run(ScaleLayout.ROW_MAJOR, true, shape);
        if (shape.length > 1 && axisOf(shape) >= shape.length - 2) {
            run(ScaleLayout.COLUMN_MAJOR, false, shape);
        }
    }

    public void run(ScaleLayout layout, boolean misaligned, long... shape) {
        try (Cleanup cleanup = new Cleanup()) {
            ParcelTensors.Allocator allocator = (name, type, lengths) -> {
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
            GuardedTensor payload = allocator.allocate("payload", DType.E4M3, shape);
            GuardedTensor scales =
                    allocator.allocate("scales", scaleType, layout.shapeFor(scaleType, recipe.scaleShape(shape)));
            GuardedTensor output = allocator.allocate("output", dtype, shape);
            List<Band> bands = bandsOf(shape);
            inBatches(
                    bands,
                    band -> band.input(this),
                    (band, bytes) -> input.write(band.first * dtype.bytes(), filled(bytes)));

            Quantized quantized = new Quantized(payload.tensor(), scales.tensor(), layout);
            quantizer.quantize(input.tensor(), quantized, stream);
            quantizer.dequantize(quantized, output.tensor(), stream);

            ByteArrayOutputStream rowMajor = new ByteArrayOutputStream();
            inBatches(bands, band -> band.expected(this), (band, expected) -> {
                payload.expectAt(band.first, expected.payload);
                output.expectAt(band.first * dtype.bytes(), expected.output);
                rowMajor.writeBytes(expected.scales);
            });
            byte[] stored = rowMajor.toByteArray();
            scales.expectAt(0, layout == ScaleLayout.ROW_MAJOR ? stored : transposed(stored, shape, scales.tensor()));
            List.of(input, payload, scales, output).forEach(GuardedTensor::expectGuardsIntact);
        }
    }

    @SuppressWarnings("ArrayRecordComponent") // never compared
    private record Expected(byte[] payload, byte[] scales, byte[] output) {}

    /** Whole blocks of one matrix, from element {@code first} of the tensor. */
    private record Band(long first, int rows, int width, BlockRecipe blocks) {
        int[] values(Element element) {
            return element.variedRow(new SplittableRandom(first), rows * width, first % 3 == 1);
        }

        byte[] input(QuantizerCheck check) {
            Element element = Recipes.elementOf(check.dtype);
            return element.bytesOf(values(element));
        }

        Expected expected(QuantizerCheck check) {
            Element element = Recipes.elementOf(check.dtype);
            BlockRecipe.Result result = blocks.quantize(element.decode(values(element)), width);
            return new Expected(
                    result.payload(),
                    blocks.bytesOf(result.scales()),
                    element.bytesOf(blocks.dequantize(result, width, element)));
        }
    }

    private List<Band> bandsOf(long[] shape) {
        int axis = axisOf(shape);
        int rowAxis = Math.min(axis, shape.length - 2);
        BlockRecipe along = Recipes.of(recipe);
        BlockRecipe blocks = axis == rowAxis ? new BlockRecipe(along.columns(), 1, along.scale()) : along;
        long rows = rowAxis < 0 ? 1 : shape[rowAxis];
        int width = (int) Arrays.stream(shape, rowAxis + 1, shape.length).reduce(1, Math::multiplyExact);
        long elements = Arrays.stream(shape).reduce(1, Math::multiplyExact);
        long bandRows = Sizes.roundUp(16, blocks.rows());
        List<Band> bands = new ArrayList<>();
        for (long first = 0; first < elements; ) {
            int height = (int) Math.min(bandRows, rows - first / width % rows);
            bands.add(new Band(first, height, width, blocks));
            first += (long) height * width;
        }
        return bands;
    }

    private int axisOf(long[] shape) {
        return Math.floorMod(recipe.dimension(), shape.length);
    }

    /** Computes in parallel, a few bands at a time, and uses the results in order. */
    private static <T> void inBatches(List<Band> bands, Function<Band, T> compute, BiConsumer<Band, T> use) {
        int size = 2 * Runtime.getRuntime().availableProcessors();
        for (int first = 0; first < bands.size(); first += size) {
            List<Band> some = bands.subList(first, Math.min(bands.size(), first + size));
            List<T> results = some.parallelStream().map(compute).toList();
            IntStream.range(0, some.size()).forEach(index -> use.accept(some.get(index), results.get(index)));
        }
    }

    private byte[] transposed(byte[] rowMajor, long[] shape, Tensor scales) {
        long[] lengths = recipe.scaleShape(shape);
        int rows = (int) lengths[lengths.length - 2];
        int columns = (int) lengths[lengths.length - 1];
        int stride = (int) scales.size(lengths.length - 1);
        int size = scales.dtype().bytes();
        byte[] result = GuardedTensor.untouched((int) scales.bytes());
        for (int index = 0; index < rowMajor.length / size; index++) {
            int matrix = index / columns / rows;
            int place = (matrix * columns + index % columns) * stride + index / columns % rows;
            System.arraycopy(rowMajor, index * size, result, place * size, size);
        }
        return result;
    }

    private static ByteBuffer filled(byte[] bytes) {
        return ByteBuffer.wrap(bytes).position(bytes.length);
    }
}
