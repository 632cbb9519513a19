package dev.shunt.cli.common;

import dev.shunt.device.Version;
import java.io.PrintWriter;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.IVersionProvider;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** What every command has: help, a version, and a log on standard error. */
@Command(versionProvider = BaseCommand.VersionLine.class, sortOptions = false, abbreviateSynopsis = true)
public abstract class BaseCommand implements Callable<Integer> {
    @Spec
    private CommandSpec spec;

    @Option(
            names = {"-h", "--help"},
            usageHelp = true,
            description = "Show this help.")
    @SuppressWarnings("UnusedVariable") // picocli reads it
    private boolean help;

    @Option(names = "--version", versionHelp = true, description = "Show Shunt's version.")
    @SuppressWarnings("UnusedVariable") // picocli reads it
    private boolean version;

    @Option(names = "--verbose", description = "Log what the library does, and show stack traces.")
    private boolean verbose;

    /** Returns the exit status. */
    protected abstract int execute();

    @Override
    public final Integer call() {
        LogRedirect log = new LogRedirect(spec.root().name(), err(), verbose);
        try {
            return execute();
        } finally {
            log.close();
        }
    }

    protected final PrintWriter out() {
        return spec.commandLine().getOut();
    }

    protected final PrintWriter err() {
        return spec.commandLine().getErr();
    }

    /** Refuses each of {@code flags} that the user gave, since it would have no effect. */
    protected final void refuse(String reason, String... flags) {
        for (String flag : flags) {
            if (spec.commandLine().getParseResult().hasMatchedOption(flag)) {
                throw new IllegalArgumentException(flag + " " + reason);
            }
        }
    }

    final boolean isVerbose() {
        return verbose;
    }

    static final class VersionLine implements IVersionProvider {
        @Override
        public String[] getVersion() {
            return new String[] {"Shunt " + Version.current()};
        }
    }
}
