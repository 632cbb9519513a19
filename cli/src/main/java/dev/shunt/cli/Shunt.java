package dev.shunt.cli;

import picocli.CommandLine.Command;

/** The {@code shunt} command. */
@Command(
        name = "shunt",
        description = "Shunt's tools.",
        subcommands = {Doctor.class, Precompile.class, Quantize.class, Dequantize.class, Reshard.class})
public final class Shunt extends BaseCommand {
    public static void main(String[] arguments) {
        Commands.runAndExit(new Shunt(), arguments);
    }

    @Override
    protected int execute() {
        throw new IllegalArgumentException("name a command, such as: shunt doctor");
    }
}
