package dev.shunt.test.reshard;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.reshard.Box;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reference.Slice;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/**
 * What one rank has on one side of an entry.
 *
 * @param sharding if that is how the library is told; otherwise it is given the slices as boxes
 * @param transposed whether its memory has the dimensions in reverse order
 * @param scaleType of its scales, if it is the payload of a scaled reshard
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record LocalShard(
        DType dtype,
        long[] shape,
        List<Slice> slices,
        Optional<Sharding> sharding,
        boolean transposed,
        DType scaleType,
        ScaleLayout scaleLayout) {
    public static LocalShard ofBoxes(DType dtype, long[] shape, List<Slice> slices) {
        return new LocalShard(dtype, shape, slices, Optional.empty(), false, DType.FP32, ScaleLayout.ROW_MAJOR);
    }

    public LocalShard withTransposedMemory(boolean on) {
        return new LocalShard(dtype, shape, slices, sharding, on, scaleType, scaleLayout);
    }

    public LocalShard withScales(DType type, ScaleLayout layout) {
        return new LocalShard(dtype, shape, slices, sharding, transposed, type, layout);
    }

    /** The shape of its memory. */
    long[] storedShape() {
        return shape.length == 0 ? new long[] {1} : transposed ? reversed(shape) : shape;
    }

    /** Says to the library what {@code memory} is. */
    Shard describe(Tensor memory) {
        Tensor tensor = shape.length == 0 ? Tensor.wrap(memory.address(), dtype) : memory;
        Shard shard = sharding.map(placed ->
                        Shard.of(tensor, placed, slices.get(0).tensor().shape()))
                .orElse(Shard.of(tensor));
        for (Slice slice : sharding.isPresent() ? List.<Slice>of() : slices) {
            Box box = Box.whole(slice.tensor().shape());
            for (int dimension = 0; dimension < slice.shape().length; dimension++) {
                box = box.narrow(dimension, slice.offset()[dimension], slice.shape()[dimension]);
            }
            shard = shard.withBox(slice.tensor().name(), box, slice.localOffset());
        }
        long[] strides = new long[shape.length];
        Arrays.setAll(strides, dimension -> Arrays.stream(shape, 0, dimension).reduce(1, Math::multiplyExact));
        return transposed ? shard.withStrides(shape, strides) : shard;
    }

    /** Visits the elements of a row of its memory that any slice covers. */
    void forEachInRow(long seed, long row, Slice.Visitor action) {
        long[] stored = storedShape();
        long[] index = new long[shape.length];
        long rest = row;
        for (int dimension = shape.length - 2; dimension >= 0; dimension--) {
            index[dimension] = rest % stored[dimension];
            rest /= stored[dimension];
        }
        for (Slice slice : slices) {
            slice.forEachInLine(seed, transposed ? reversed(index) : index, transposed ? 0 : shape.length - 1, action);
        }
    }

    /** A row of its memory. What no slice covers is as poison leaves it. */
    byte[] rowOf(long seed, long row) {
        int size = dtype.bytes();
        byte[] bytes = GuardedTensor.untouched(Math.toIntExact(storedShape()[storedShape().length - 1] * size));
        boolean casts = slices.get(0).tensor().elementBytes() != size;
        Element rounded = casts ? Recipes.elementOf(dtype) : Element.FP32;
        ByteBuffer buffer = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
        forEachInRow(seed, row, (place, bits) -> {
            long value = casts ? rounded.encode(Element.FP32.decode((int) bits)) : bits;
            switch (size) {
                case 1 -> buffer.put(place, (byte) value);
                case 2 -> buffer.putShort(2 * place, (short) value);
                case 4 -> buffer.putInt(4 * place, (int) value);
                default -> buffer.putLong(8 * place, value);
            }
        });
        return bytes;
    }

    /** The row-major scales that go with it, for blocks over its last two dimensions. */
    LocalShard scalesFor(BlockRecipe blocks) {
        UnaryOperator<long[]> divide = values -> {
            long[] result = values.clone();
            result[result.length - 1] = blocks.scalesAcross((int) result[result.length - 1]);
            result[result.length - 2] = blocks.scalesDown((int) result[result.length - 2]);
            return result;
        };
        List<Slice> ofScales = slices.stream()
                .map(slice -> new Slice(
                        GlobalTensor.ofBits(
                                slice.tensor().name() + "'s scales",
                                scaleType.bytes(),
                                divide.apply(slice.tensor().shape())),
                        divide.apply(slice.offset()),
                        divide.apply(slice.shape()),
                        divide.apply(slice.localOffset())))
                .toList();
        return ofBoxes(scaleType, divide.apply(shape), ofScales);
    }

    private static long[] reversed(long[] values) {
        return IntStream.range(0, values.length)
                .mapToLong(index -> values[values.length - 1 - index])
                .toArray();
    }
}
