package dev.shunt.test.reshard;

import dev.shunt.device.DType;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.quant.ScaleMatrix;
import java.util.Optional;

/**
 * One entry of a plan, on all ranks.
 *
 * @param scaled whether the recipe gives the blocks of scales that move, instead of how to quantize
 */
public record ReshardEntry(String name, Side source, Side target, Optional<Recipe> recipe, boolean scaled) {
    public static ReshardEntry plain(String name, Side source, Side target) {
        return new ReshardEntry(name, source, target, Optional.empty(), false);
    }

    public static ReshardEntry scaled(String name, Side source, Side target, Recipe blocks) {
        return new ReshardEntry(name, source, target, Optional.of(blocks), true);
    }

    public static ReshardEntry quantized(String name, Side source, Side target, Recipe recipe) {
        return new ReshardEntry(name, source, target, Optional.of(recipe), false);
    }

    /** The type of a side's scales, if it has any. */
    Optional<DType> scaleTypeOf(LocalShard local, boolean isTarget) {
        return recipe.filter(any -> scaled || (isTarget && local.dtype() == DType.E4M3))
                .map(chosen -> scaled ? local.scaleType() : chosen.scaleType());
    }

    /** What one rank's side takes, with its scales. */
    public long bytesOn(int rank, boolean isTarget) {
        return (isTarget ? target : source)
                .on(rank)
                .map(local -> DenseTensor.bytesOf(local.dtype(), local.shape())
                        + scaleTypeOf(local, isTarget)
                                .map(type -> DenseTensor.bytesOf(
                                        local.scaleLayout().typeFor(type), scaleShapeOf(local, type)))
                                .orElse(0L))
                .orElse(0L);
    }

    long[] scaleShapeOf(LocalShard local, DType type) {
        return ScaleMatrix.shapeFor(local.scaleLayout(), type, recipe.orElseThrow(), local.shape());
    }
}
