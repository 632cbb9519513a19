package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;

/**
 * One tensor's way from the source's ranks to the target's.
 *
 * @param recipe if it is quantized on the way
 * @param dequantized whether it then arrives in its own type again
 */
public record TensorReshard(
        ModelTensor tensor, MeshPlacement source, MeshPlacement target, Optional<Recipe> recipe, boolean dequantized) {
    /** Those of a model's tensors. With a recipe, each that {@code chosen} accepts is quantized if it can be. */
    public static List<TensorReshard> of(
            Model model,
            Placements placements,
            Optional<Recipe> recipe,
            boolean dequantized,
            Predicate<String> chosen) {
        return model.tensors().stream()
                .map(tensor -> new TensorReshard(
                        tensor,
                        placements.sourceOf(tensor),
                        placements.targetOf(tensor),
                        recipe.filter(unused -> tensor.canBeQuantized() && chosen.test(tensor.name())),
                        dequantized))
                .toList();
    }

    public boolean keepsFp8() {
        return recipe.isPresent() && !dequantized;
    }

    public DType targetType() {
        return keepsFp8() ? DType.E4M3 : tensor.dtype();
    }

    /** The blocks of its scales, whether they are moved or made. */
    public Optional<Recipe> blocks() {
        return recipe.or(() -> tensor.scaled().map(ModelTensor.Scaled::blocks));
    }
}
