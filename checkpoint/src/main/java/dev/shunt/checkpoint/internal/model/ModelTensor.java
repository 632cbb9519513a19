package dev.shunt.checkpoint.internal.model;

import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.FloatTypes;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * A tensor of a model, as it is resharded.
 *
 * @param shape in elements of {@link #dtype}
 * @param members the stored tensors that it is made of: itself, or the experts that it is a stack of
 * @param scaled its scales, if it has any for its blocks
 * @param scalesMatrices whether it holds the scales of another tensor: one for all of it, or one for each matrix
 */
public record ModelTensor(
        String name,
        StoredType type,
        List<Long> shape,
        List<String> members,
        Optional<Scaled> scaled,
        boolean scalesMatrices) {
    /** The blocks are {@code guessed} if nothing states them, and others would fit too. */
    public record Scaled(ModelTensor scales, Recipe blocks, boolean guessed) {}

    public ModelTensor(String name, StoredType type, List<Long> shape, List<String> members) {
        this(name, type, shape, members, Optional.empty(), false);
    }

    /** A type to move it as. */
    public DType dtype() {
        return type.dtype().orElse(type.bits() == Long.SIZE ? DType.INT64 : DType.UINT8);
    }

    public long[] lengths() {
        return shape.stream().mapToLong(Long::longValue).toArray();
    }

    public long bytes() {
        return DenseTensor.bytesOf(dtype(), lengths());
    }

    /** A stack of vectors, such as the experts' biases, is no matrix. */
    public boolean canBeQuantized() {
        return FloatTypes.isWide(dtype())
                && shape.size() > (isStack() ? 2 : 1)
                && scaled.isEmpty()
                && !scalesMatrices
                && !name.endsWith(WeightNames.SCALES_SUFFIX);
    }

    /** Every part of a matrix needs its one scale, which a split would leave with the first part alone. */
    public boolean canBeSplitAlong(int dimension) {
        return dimension < shape.size() && !(scalesMatrices && shape.get(dimension) == 1);
    }

    ModelTensor with(Scaled scales) {
        return new ModelTensor(name, type, shape, members, Optional.of(scales), scalesMatrices);
    }

    ModelTensor asScalesOfMatrices() {
        return new ModelTensor(name, type, shape, members, scaled, true);
    }

    public boolean isStack() {
        return !members.equals(List.of(name));
    }

    /** A part of it, as a file describes it. */
    public StoredTensor stored(long[] lengths) {
        List<Long> stored = new ArrayList<>(Arrays.stream(lengths).boxed().toList());
        if (type == StoredType.F4) {
            stored.add(2 * stored.remove(stored.size() - 1));
        }
        return StoredTensor.of(name, type, stored);
    }
}
