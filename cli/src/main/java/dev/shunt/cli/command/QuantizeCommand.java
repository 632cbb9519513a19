package dev.shunt.cli.command;

import dev.shunt.checkpoint.internal.convert.Conversion;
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
        description = "Quantizes each float tensor of two or more dimensions to NAME (F8_E4M3) and NAME_scale_inv.",
        footer = "In a folder, the embeddings, the output head and the routers are spared unless --include names them.")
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
        return conversion(
                "quantiz", input -> Conversion.quantizing(input, recipe, new Conversion.Selection(include, exclude)));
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
