package dev.shunt.cli.common;

import dev.shunt.device.Version;
import java.io.PrintWriter;
import java.lang.System.Logger.Level;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.IVersionProvider;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** What every command has: help, a version, and a log on standard error. */
@Command(versionProvider = BaseCommand.VersionLine.class, sortOptions = false, abbreviateSynopsis = true)
public abstract class BaseCommand implements Callable<Integer> {
    /** How the description starts of a flag that is taken only so that another tool's scripts run. */
    public static final String NO_EFFECT = "No effect: ";

    private static final System.Logger LOG = System.getLogger("dev.shunt");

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
            spec.options().forEach(option -> {
                String description = String.join(" ", option.description());
                if (description.startsWith(NO_EFFECT)) {
                    ignore(description.substring(NO_EFFECT.length(), description.length() - 1), option.longestName());
                }
            });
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

    /** Says why {@code flag} has no effect, if the user gave it. */
    protected final void ignore(String reason, String flag) {
        if (spec.commandLine().getParseResult().hasMatchedOption(flag)) {
            LOG.log(Level.WARNING, flag + " has no effect: " + reason);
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
