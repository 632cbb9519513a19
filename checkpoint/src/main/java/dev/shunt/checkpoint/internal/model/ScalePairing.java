package dev.shunt.checkpoint.internal.model;

import dev.shunt.device.internal.Sizes;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.FloatTypes;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.IntStream;

/** Joins a model's quantized tensors to their scales, so that the two are cut alike. */
final class ScalePairing {
    private static final List<Long> USUAL_BLOCKS = List.of(128L, 32L, 64L, 16L, 256L);

    private ScalePairing() {}

    /** Moves scales into their payloads. Their blocks are the configured ones if those fit, or else inferred. */
    static void pairIn(Map<String, ModelTensor> tensors, Path file, Optional<Recipe> configured) {
        for (ModelTensor payload : List.copyOf(tensors.values())) {
            Optional<ModelTensor> found = scalesOf(payload, tensors);
            if (found.isEmpty()) {
                continue;
            }
            ModelTensor scales = found.get();
            if (standsAlone(scales, payload)) {
                tensors.put(scales.name(), scales.asScalesOfMatrices());
                continue;
            }
            if (scales.scaled().isPresent() || !tensors.containsKey(payload.name())) {
                throw new BadFileException(
                        file,
                        "'" + payload.name() + "' and '" + scales.name() + "' are part of a chain in which scales"
                                + " have blocks of scales themselves, which cannot be resharded; dequantize it first");
            }
            Recipe blocks = configured
                    .filter(recipe -> fits(recipe, payload, scales))
                    .or(() -> inferBlocks(payload, scales))
                    .orElseThrow(() -> new BadFileException(
                            file,
                            "the scales of tensor '" + payload.name() + "', " + payload.shape() + ", are "
                                    + scales.shape() + ", which fits no blocks over its last two dimensions"));
            tensors.put(payload.name(), payload.with(new ModelTensor.Scaled(scales, blocks)));
            tensors.remove(scales.name());
        }
    }

    // Beside a float tensor, "scale" may be any parameter.
    private static Optional<ModelTensor> scalesOf(ModelTensor payload, Map<String, ModelTensor> tensors) {
        return WeightNames.scaleNamesOf(payload.name())
                .filter(name -> name.endsWith(WeightNames.SCALES_SUFFIX) || !FloatTypes.isWide(payload.dtype()))
                .map(tensors::get)
                .filter(Objects::nonNull)
                .findFirst();
    }

    /** One scale for each matrix, with no dimensions for its rows and columns, suits any part of the matrix. */
    private static boolean standsAlone(ModelTensor scales, ModelTensor payload) {
        List<Long> lengths = scales.shape();
        int matrixAxes = Math.max(0, payload.shape().size() - 2);
        return (lengths.isEmpty() || lengths.size() != payload.shape().size())
                && IntStream.range(0, lengths.size())
                        .allMatch(axis -> lengths.get(axis) == 1
                                || (axis < matrixAxes
                                        && lengths.get(axis)
                                                .equals(payload.shape().get(axis))));
    }

    private static Optional<Recipe> inferBlocks(ModelTensor payload, ModelTensor scales) {
        int last = payload.shape().size() - 1;
        if (scales.shape().size() != payload.shape().size()) {
            return Optional.empty();
        }
        Recipe inferred =
                Recipe.fp8(last == 0 ? 1 : blockLength(payload, scales, last - 1), blockLength(payload, scales, last));
        return Optional.of(inferred).filter(recipe -> fits(recipe, payload, scales));
    }

    /** The most usual that fits, or else the least. */
    private static int blockLength(ModelTensor payload, ModelTensor scales, int dimension) {
        long length = Math.max(1, payload.shape().get(dimension));
        long count = Math.max(1, scales.shape().get(dimension));
        return USUAL_BLOCKS.stream()
                .filter(block -> count < length && Sizes.ceilDiv(length, block) == count)
                .findFirst()
                .orElse(Math.min(Recipe.WHOLE, Sizes.ceilDiv(length, count)))
                .intValue();
    }

    private static boolean fits(Recipe blocks, ModelTensor payload, ModelTensor scales) {
        return !payload.shape().isEmpty() && Arrays.equals(blocks.scaleShape(payload.lengths()), scales.lengths());
    }
}
