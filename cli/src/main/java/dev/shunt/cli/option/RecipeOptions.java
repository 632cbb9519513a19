package dev.shunt.cli.option;

import dev.shunt.quant.Recipe;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that name a recipe. */
public final class RecipeOptions {
    private static final BlockShape USUAL = new BlockShape(128, 128);
    private static final BlockShape MX = new BlockShape(1, 32);
    private static final BlockShape MX_DOWN = new BlockShape(32, 1);

    @Option(
            names = "--recipe",
            paramLabel = "fp8|mxfp8",
            converter = Names.class,
            description =
                    "fp8 has FP32 scales, for blocks of 128x128 by default. mxfp8 has a byte for each 1x32 or 32x1.")
    private @Nullable Kind kind;

    @Option(
            names = "--block",
            paramLabel = "RxC",
            converter = BlockShape.Parser.class,
            description = BlockShape.DESCRIPTION)
    private @Nullable BlockShape block;

    @Option(names = "--round-scales", description = "Round each scale up to a power of two.")
    private boolean roundsScales;

    private enum Kind {
        FP8,
        MXFP8
    }

    boolean anyGiven() {
        return kind != null || block != null || roundsScales;
    }

    public Recipe recipe() {
        if (kind == null) {
            throw new IllegalArgumentException("name a recipe: --recipe fp8 [--block 128x128], or --recipe mxfp8");
        }
        if (kind == Kind.FP8) {
            BlockShape chosen = Objects.requireNonNullElse(block, USUAL);
            Recipe recipe = Recipe.fp8(chosen.rows(), chosen.columns());
            return roundsScales ? recipe.withRoundScales() : recipe;
        }
        if (block == null || block.equals(MX)) {
            return Recipe.mxfp8();
        }
        if (block.equals(MX_DOWN)) {
            return Recipe.mxfp8().along(-2);
        }
        throw new IllegalArgumentException("mxfp8 has blocks of 1x32 or 32x1, but --block is " + block.rows() + "x"
                + block.columns() + "; leave it out, or use --recipe fp8 --round-scales");
    }

    static final class Names extends Choice<Kind> {
        Names() {
            add(Kind.FP8, "fp8");
            add(Kind.MXFP8, "mxfp8");
        }
    }
}
