package dev.shunt.cli.common;

import java.io.PrintWriter;
import java.util.List;
import java.util.logging.Handler;
import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.Stream;

/** Sends the library's log to a command's standard error, a line a record, until it is closed. */
final class LogRedirect extends Handler {
    private final Logger logger = Logger.getLogger("dev.shunt");
    private final String command;
    private final PrintWriter err;
    // Of a command that is running this one, as ci/benchmark does.
    private final List<Handler> outer = Stream.of(logger.getHandlers())
            .filter(LogRedirect.class::isInstance)
            .toList();

    LogRedirect(String command, PrintWriter err, boolean verbose) {
        this.command = command;
        this.err = err;
        logger.setLevel(verbose ? Level.FINE : Level.INFO);
        logger.setUseParentHandlers(false);
        outer.forEach(logger::removeHandler);
        logger.addHandler(this);
    }

    @Override
    public void publish(LogRecord record) {
        boolean warning = record.getLevel().intValue() >= Level.WARNING.intValue();
        err.println(command + ": " + (warning ? "warning: " : "") + record.getMessage());
    }

    @Override
    public void flush() {
        err.flush();
    }

    @Override
    public void close() {
        logger.removeHandler(this);
        outer.forEach(logger::addHandler);
        logger.setUseParentHandlers(outer.isEmpty());
    }
}
