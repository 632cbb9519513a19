package dev.shunt.cli;

import dev.shunt.cli.command.DequantizeCommand;
import dev.shunt.cli.command.DoctorCommand;
import dev.shunt.cli.command.PrecompileCommand;
import dev.shunt.cli.command.QuantizeCommand;
import dev.shunt.cli.command.ReshardCommand;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import picocli.CommandLine.Command;

/** The {@code shunt} command. */
@Command(
        name = "shunt",
        description = "Shunt's tools.",
        subcommands = {
            DoctorCommand.class,
            PrecompileCommand.class,
            QuantizeCommand.class,
            DequantizeCommand.class,
            ReshardCommand.class
        })
public final class Shunt extends BaseCommand {
    public static void main(String[] arguments) {
        Commands.runAndExit(new Shunt(), arguments);
    }

    @Override
    protected int execute() {
        throw new IllegalArgumentException("name a command, such as: shunt doctor");
    }
}
