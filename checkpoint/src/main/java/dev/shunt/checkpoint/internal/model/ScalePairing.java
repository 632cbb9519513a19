package dev.shunt.checkpoint.internal.model;

import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.FloatTypes;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Joins a model's quantized tensors to their scales, so that the two are cut alike. */
final class ScalePairing {
    private ScalePairing() {}

    /** Moves scales into their payloads. Their blocks are the stated ones if those fit, or else inferred. */
    static void pairIn(Map<String, ModelTensor> tensors, Path file, Function<String, List<Recipe>> stated) {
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
            Optional<Recipe> known = stated.apply(payload.members().get(0)).stream()
                    .filter(recipe -> BlockSizes.fit(payload.shape(), scales.shape(), recipe))
                    .findFirst()
                    .or(() -> BlockSizes.implied(payload.shape(), scales.shape()));
            Recipe blocks = known.or(() -> BlockSizes.likeliest(payload.shape(), scales.shape()))
                    .filter(unused -> scales.shape().size() <= payload.shape().size())
                    .orElseThrow(() -> new BadFileException(
                            file,
                            "the scales of tensor '" + payload.name() + "', " + payload.shape() + ", are "
                                    + scales.shape() + ", which fits no blocks over its last two dimensions"));
            tensors.put(payload.name(), payload.with(new ModelTensor.Scaled(scales, blocks, known.isEmpty())));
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
}
