package dev.shunt.cli.common;

import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import me.tongfei.progressbar.DelegatingProgressBarConsumer;
import me.tongfei.progressbar.ProgressBar;
import me.tongfei.progressbar.ProgressBarBuilder;
import me.tongfei.progressbar.ProgressBarStyle;

/** A progress bar of bytes on standard error, if that is a terminal. Any thread may advance it. */
public final class Progress implements AutoCloseable {
    private static final int COLUMNS = 79;
    private static final int MEGABYTE = 1_000_000;

    private final Optional<ProgressBar> bar;
    private final PrintWriter err;

    public Progress(String task, long bytes, PrintWriter err) {
        this.err = err;
        bar = Optional.of(task).filter(unused -> errorIsATerminal()).map(name -> new ProgressBarBuilder()
                .setTaskName(name)
                .setInitialMax(bytes)
                .setUnit(" MB", MEGABYTE)
                .setStyle(ProgressBarStyle.ASCII)
                .setUpdateIntervalMillis(250)
                .setConsumer(new DelegatingProgressBarConsumer(this::draw, COLUMNS))
                .build());
    }

    public void advance(long bytes) {
        bar.ifPresent(shown -> shown.stepBy(bytes));
    }

    private void draw(String line) {
        err.print("\r" + line);
        err.flush();
    }

    // System.console() speaks of standard input and output instead.
    private static boolean errorIsATerminal() {
        try {
            return Files.readSymbolicLink(Path.of("/proc/self/fd/2")).toString().matches("/dev/(pts/|tty|console).*");
        } catch (IOException e) {
            return false;
        }
    }

    @Override
    public void close() {
        bar.ifPresent(shown -> {
            shown.close();
            err.println();
        });
    }
}
