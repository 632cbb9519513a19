package dev.shunt.cli.command;

import dev.shunt.checkpoint.internal.convert.QuantizePlanner;
import dev.shunt.checkpoint.internal.model.Fp8Selection;
import dev.shunt.cli.option.RecipeOptions;
import dev.shunt.quant.Recipe;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;
import picocli.CommandLine.Command;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.TypeConversionException;

/** The {@code shunt quantize} command. */
@Command(
        name = "quantize",
        description =
                "Quantizes a model's linear layers, or a file's float matrices, to NAME (F8_E4M3) and NAME_scale_inv.",
        footer = "In a folder, the embeddings, the output head, routers and what transformers cannot load in FP8 are"
                + " spared unless --include names them.")
public final class QuantizeCommand extends ConversionCommand {
    @Mixin
    private RecipeOptions recipeOptions;

    @Option(
            names = "--include",
            paramLabel = "REGEX",
            converter = Regex.class,
            description = "Only tensors with a match in their names. Repeatable.")
    private List<Pattern> include = new ArrayList<>();

    @Option(
            names = "--exclude",
            paramLabel = "REGEX",
            converter = Regex.class,
            description = "No tensor with a match in its name. Repeatable.")
    private List<Pattern> exclude = new ArrayList<>();

    @Override
    protected int execute() {
        Recipe recipe = recipeOptions.recipe();
        Fp8Selection.Filter filter = new Fp8Selection.Filter(include, exclude);
        return convert("quantiz", (input, rules) -> new QuantizePlanner(input, recipe, filter, rules).plan());
    }

    static final class Regex implements ITypeConverter<Pattern> {
        @Override
        public Pattern convert(String text) {
            try {
                return Pattern.compile(text);
            } catch (PatternSyntaxException e) {
                throw new TypeConversionException("'" + text + "' is not a regular expression: " + e.getDescription());
            }
        }
    }
}
