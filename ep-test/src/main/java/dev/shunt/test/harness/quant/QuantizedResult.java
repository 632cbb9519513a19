package dev.shunt.test.harness.quant;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.Element;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.IntStream;

/** What quantizing a tensor must give, worked out a band of blocks at a time. */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record QuantizedResult(Recipe recipe, Element element, long[] shape, Source source) {
    /** Gives the bits of whole rows of the tensor. */
    public interface Source {
        int[] valuesFrom(long first, int count);
    }

    private record Expected(byte[] payload, byte[] scales, byte[] dequantized) {}

    /** Whole blocks of one matrix, from element {@code first} of the tensor. */
    private record Band(long first, int rows, int width, BlockRecipe blocks) {}

    void writeInput(GuardedTensor input) {
        inBatches(
                band -> element.bytesOf(valuesOf(band)),
                (band, bytes) -> input.write(
                        band.first * element.bytes(), ByteBuffer.wrap(bytes).position(bytes.length)));
    }

    /** Compares whichever of the results there are. The scales' padding is to hold {@code padding}. */
    public void check(
            Optional<GuardedTensor> payload,
            Optional<GuardedTensor> scales,
            ScaleLayout layout,
            byte padding,
            Optional<GuardedTensor> dequantized) {
        ByteArrayOutputStream rowMajor = new ByteArrayOutputStream();
        inBatches(band -> expectedOf(band, dequantized.isPresent()), (band, expected) -> {
            payload.ifPresent(tensor -> tensor.expectAt(band.first / band.blocks.valuesPerByte(), expected.payload));
            dequantized.ifPresent(tensor -> tensor.expectAt(band.first * element.bytes(), expected.dequantized));
            rowMajor.writeBytes(expected.scales);
        });
        scales.ifPresent(tensor -> tensor.expectAt(
                0, arranged(rowMajor.toByteArray(), recipe, shape, new ScaleMatrix(tensor.tensor(), layout), padding)));
    }

    /** The row-major scales of a payload of some shape, as a tensor in some layout holds them. */
    public static byte[] arranged(byte[] rowMajor, Recipe recipe, long[] shape, ScaleMatrix scales, byte padding) {
        byte[] bytes = new byte[(int) scales.tensor().bytes()];
        Arrays.fill(bytes, padding);
        return scales.arrange(
                rowMajor, recipe.scaleShape(shape), shape[Math.max(0, shape.length - 2)], recipe.blockRows(), bytes);
    }

    private int[] valuesOf(Band band) {
        return source.valuesFrom(band.first, band.rows * band.width);
    }

    private Expected expectedOf(Band band, boolean dequantizes) {
        BlockRecipe.Result result = band.blocks.quantize(element.decode(valuesOf(band)), band.width);
        int[] restored = dequantizes ? band.blocks.dequantize(result, band.width, element) : new int[0];
        return new Expected(result.payload(), band.blocks.bytesOf(result.scales()), element.bytesOf(restored));
    }

    private List<Band> bands() {
        int axis = Math.floorMod(recipe.dimension(), shape.length);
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

    /** Computes in parallel, a few bands at a time, and uses the results in order. */
    private <T> void inBatches(Function<Band, T> compute, BiConsumer<Band, T> use) {
        List<Band> bands = bands();
        int size = 2 * Runtime.getRuntime().availableProcessors();
        for (int first = 0; first < bands.size(); first += size) {
            List<Band> some = bands.subList(first, Math.min(bands.size(), first + size));
            List<T> results = some.parallelStream().map(compute).toList();
            IntStream.range(0, some.size()).forEach(index -> use.accept(some.get(index), results.get(index)));
        }
    }
}
