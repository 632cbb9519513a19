package dev.shunt.test.harness.quant;

import dev.shunt.device.DType;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.quant.Recipe;
import dev.shunt.test.reference.BlockRecipe;
import dev.shunt.test.reference.Compression;
import dev.shunt.test.reference.Element;

/** The reference's names for the library's settings. */
public final class Recipes {
    private Recipes() {}

    public static Element elementOf(DType dtype) {
        return Element.valueOf(dtype.name());
    }

    /** Whatever dimension it lies along. */
    public static BlockRecipe of(Recipe recipe) {
        if (recipe.givenScale().isPresent() || recipe.equals(Recipe.fp8PerToken())) {
            BlockRecipe.Scale ofRows =
                    recipe.givenScale().isPresent() ? BlockRecipe.Scale.PER_TENSOR : BlockRecipe.Scale.PER_TOKEN;
            return new BlockRecipe(
                    1,
                    recipe.blockColumns(),
                    recipe.payloadType() == DType.FP4X2 ? BlockRecipe.Scale.NVFP4 : ofRows,
                    recipe.givenScale().orElse(0f));
        }
        BlockRecipe.Scale scale = recipe.roundsScales() ? BlockRecipe.Scale.POWER_OF_TWO : BlockRecipe.Scale.EXACT;
        return new BlockRecipe(
                recipe.blockRows(),
                recipe.blockColumns(),
                recipe.scaleType() == DType.E8M0 ? BlockRecipe.Scale.E8M0 : scale);
    }

    public static Compression of(CombineFormat format) {
        return format == CombineFormat.PLAIN ? Compression.NONE : Compression.valueOf(format.name());
    }
}
