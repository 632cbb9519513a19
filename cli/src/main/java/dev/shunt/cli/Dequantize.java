package dev.shunt.cli;

import dev.shunt.device.DType;
import dev.shunt.io.internal.Rewrite;
import dev.shunt.quant.Recipe;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** The {@code shunt dequantize} command. */
@Command(name = "dequantize", description = "Multiplies each FP8 weight by its scales, and drops the scales.")
final class Dequantize extends RewriteCommand {
    @Option(
            names = "--block",
            paramLabel = "RxC",
            converter = Block.Parser.class,
            description = Block.DESCRIPTION + " By default, what config.json says.")
    private @Nullable Block block;

    @Option(
            names = "--dtype",
            paramLabel = "bf16|fp16|fp32",
            converter = FloatNames.class,
            description = "The type to write; bf16 by default.")
    private DType dtype = DType.BF16;

    @Override
    protected int execute() {
        Optional<Recipe> blocks = Optional.ofNullable(block).map(size -> Recipe.fp8(size.rows(), size.columns()));
        return rewrite("dequantiz", input -> Rewrite.dequantizing(input, blocks, dtype));
    }
}
