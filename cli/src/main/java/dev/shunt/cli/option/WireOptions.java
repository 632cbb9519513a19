package dev.shunt.cli.option;

import dev.shunt.quant.Recipe;
import java.util.Optional;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The flags that quantize a reshard. */
public final class WireOptions {
    @Mixin
    private RecipeOptions recipeOptions;

    @Option(
            names = "--dequantize",
            description = "With a recipe: FP8 crosses the link, and the targets get their own type back.")
    private boolean dequantizes;

    /** Nothing if none of the flags was given. */
    public Optional<Recipe> recipe() {
        return dequantizes || recipeOptions.anyGiven() ? Optional.of(recipeOptions.recipe()) : Optional.empty();
    }

    public Recipe requiredRecipe() {
        return recipeOptions.recipe();
    }

    public boolean dequantizes() {
        return dequantizes;
    }
}
