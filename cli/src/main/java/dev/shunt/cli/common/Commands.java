package dev.shunt.cli.common;

import java.io.PrintStream;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import picocli.CommandLine;

/** Runs a command, and turns what goes wrong into a message and a status. */
public final class Commands {
    public static final int SUCCESS = 0;
    public static final int FAILURE = 1;
    public static final int BAD_INPUT = 2;

    private Commands() {}

    /** For {@code main}. */
    public static void runAndExit(BaseCommand command, String[] arguments) {
        System.exit(run(command, writerOn(System.out), writerOn(System.err), arguments));
    }

    public static int run(BaseCommand command, PrintWriter out, PrintWriter err, String... arguments) {
        CommandLine line = new CommandLine(command)
                .setOut(out)
                .setErr(err)
                .setExpandAtFiles(false)
                .setOverwrittenOptionsAllowed(true)
                .setUsageHelpWidth(110)
                .setUsageHelpLongOptionsMaxWidth(36);
        String name = line.getCommandName();
        line.setParameterExceptionHandler((problem, unused) -> {
            err.println(name + ": " + problem.getMessage());
            err.println("Run " + name + " --help for its options.");
            return BAD_INPUT;
        });
        line.setExecutionExceptionHandler(
                (problem, failed, unusedResult) -> report(failed.getCommand(), name, problem, err));
        try {
            return line.execute(arguments);
        } catch (OutOfMemoryError e) {
            err.println(name + ": the Java heap is full; use a smaller case, or set JAVA_OPTS=-Xmx...");
            return FAILURE;
        } finally {
            out.flush();
            err.flush();
        }
    }

    private static int report(BaseCommand command, String name, Exception problem, PrintWriter err) {
        err.println(name + ": " + Objects.requireNonNullElse(problem.getMessage(), problem.toString()));
        if (command.isVerbose()) {
            problem.printStackTrace(err);
        }
        return problem instanceof IllegalArgumentException ? BAD_INPUT : FAILURE;
    }

    private static PrintWriter writerOn(PrintStream stream) {
        return new PrintWriter(stream, true, StandardCharsets.UTF_8);
    }
}
