package dev.shunt.test.reshard;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.reshard.Shard;
import dev.shunt.test.harness.check.GuardedAllocator;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.check.Noise;
import dev.shunt.test.harness.quant.QuantizedResult;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.reference.Element;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.LongStream;

/** One rank's guarded memory for one side of an entry, and what it must hold. */
final class GuardedShard {
    private final ReshardEntry entry;
    private final LocalShard local;
    private final GuardedTensor values;
    private final Optional<GuardedTensor> scales;
    private final long rows;

    GuardedShard(ReshardEntry entry, LocalShard local, boolean isTarget, GuardedAllocator allocator) {
        this.entry = entry;
        this.local = local;
        String name = (isTarget ? "the target of " : "the source of ") + entry.name();
        long[] shape = local.storedShape();
        values = allocator.allocate(name, local.dtype(), shape);
        scales = entry.scaleTypeOf(local, isTarget)
                .map(type -> allocator.allocate(
                        "the scales of " + name, local.scaleLayout().typeFor(type), entry.scaleShapeOf(local, type)));
        rows = values.tensor().bytes() == 0
                ? 0
                : values.tensor().bytes() / local.dtype().bytes() / shape[shape.length - 1];
    }

    Shard shard() {
        Shard shard = local.describe(values.tensor());
        return scales.map(tensor -> shard.withScales(tensor.tensor(), local.scaleLayout()))
                .orElse(shard);
    }

    List<Tensor> tensors() {
        return scales.map(tensor -> List.of(values.tensor(), tensor.tensor())).orElse(List.of(values.tensor()));
    }

    void poison() {
        values.poison();
        scales.ifPresent(GuardedTensor::poison);
    }

    void fillAtRandom(Stream stream) {
        Noise.FINITE.fill(values.tensor(), stream);
        scales.ifPresent(tensor -> Noise.FINITE.fill(tensor.tensor(), stream));
    }

    /** For a source. */
    void load(long seed) {
        if (rows > 0) {
            values.writeRows(0, Math.toIntExact(rows), row -> local.rowOf(seed, row));
            scales.ifPresent(tensor -> tensor.writeAll(movedScales(seed, tensor)));
        }
    }

    /** For a source, or a target that is not quantized. */
    void expectCopy(long seed) {
        if (rows > 0) {
            values.expectRows(0, Math.toIntExact(rows), rows, row -> local.rowOf(seed, row));
            scales.ifPresent(tensor -> tensor.expectAt(0, movedScales(seed, tensor)));
        }
        expectGuardsIntact();
    }

    void expectResult(long seed) {
        if (entry.recipe().isEmpty() || entry.scaled() || rows == 0) {
            expectCopy(seed);
            return;
        }
        Element element = local.slices().get(0).tensor().element().orElseThrow();
        QuantizedResult expected = new QuantizedResult(entry.recipe().get(), element, local.shape(), (first, count) -> {
            int width = (int) local.shape()[local.shape().length - 1];
            int[] bits = new int[count];
            for (int row = 0; row < count / width; row++) {
                int start = row * width;
                local.forEachInRow(seed, first / width + row, (place, value) -> bits[start + place] = (int) value);
            }
            return bits;
        });
        expected.check(
                scales.map(unused -> values),
                scales,
                local.scaleLayout(),
                GuardedTensor.POISON,
                Optional.of(values).filter(unused -> scales.isEmpty()));
        expectGuardsIntact();
    }

    void expectUntouched() {
        values.expectAll(ByteBuffer.allocate(0));
        scales.ifPresent(tensor -> tensor.expectAll(ByteBuffer.allocate(0)));
    }

    private void expectGuardsIntact() {
        values.expectGuardsIntact();
        scales.ifPresent(GuardedTensor::expectGuardsIntact);
    }

    private byte[] movedScales(long seed, GuardedTensor tensor) {
        LocalShard rowMajor = local.scalesFor(Recipes.of(entry.recipe().orElseThrow()));
        long[] shape = rowMajor.shape();
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        long count = Arrays.stream(shape, 0, shape.length - 1).reduce(1, Math::multiplyExact);
        LongStream.range(0, count).forEach(row -> bytes.writeBytes(rowMajor.rowOf(seed, row)));
        return QuantizedResult.arranged(
                bytes.toByteArray(),
                entry.recipe().orElseThrow(),
                local.shape(),
                new ScaleMatrix(tensor.tensor(), local.scaleLayout()),
                GuardedTensor.POISON);
    }
}
