package dev.shunt.io.internal;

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
public record Journey(ModelTensor tensor, Spread source, Spread target, Optional<Recipe> recipe, boolean dequantized) {
    /** Those of a model's tensors. With a recipe, each that {@code chosen} accepts is quantized if it can be. */
    public static List<Journey> of(
            Model model,
            Placements placements,
            Optional<Recipe> recipe,
            boolean dequantized,
            Predicate<String> chosen) {
        return model.tensors().stream()
                .map(tensor -> new Journey(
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
