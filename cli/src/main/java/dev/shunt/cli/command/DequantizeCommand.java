package dev.shunt.cli.command;

import dev.shunt.checkpoint.internal.convert.DequantizePlanner;
import dev.shunt.cli.option.BlockShape;
import dev.shunt.cli.option.FloatNames;
import dev.shunt.device.DType;
import dev.shunt.quant.Recipe;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** The {@code shunt dequantize} command. */
@Command(name = "dequantize", description = "Multiplies each FP8 weight by its scales, and drops the scales.")
public final class DequantizeCommand extends ConversionCommand {
    @Option(
            names = "--block",
            paramLabel = "RxC",
            converter = BlockShape.Parser.class,
            description = BlockShape.DESCRIPTION + " By default, what config.json or the scales' shape says.")
    private @Nullable BlockShape block;

    @Option(
            names = "--dtype",
            paramLabel = "bf16|fp16|fp32",
            converter = FloatNames.class,
            description = "The type to write; bf16 by default.")
    private DType dtype = DType.BF16;

    @Override
    protected int execute() {
        Optional<Recipe> blocks = Optional.ofNullable(block).map(size -> Recipe.fp8(size.rows(), size.columns()));
        return convert("dequantiz", (input, rules) -> new DequantizePlanner(input, blocks, dtype, rules).plan());
    }
}
