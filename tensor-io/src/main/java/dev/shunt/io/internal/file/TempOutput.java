package dev.shunt.io.internal.file;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.UUID;
import java.util.stream.Stream;

/** A hidden file or folder that output is written to. It is deleted when closed, or if the JVM is told to stop. */
final class TempOutput implements AutoCloseable {
    static final String PREFIX = ".shunt-";

    private final Path path;
    private final Thread onExit = new Thread(this::abandon, "shunt-draft");
    private boolean abandoned;

    /** A step that changes the file system. */
    interface Change {
        void run() throws IOException;
    }

    /** Names one in {@code folder}, but creates nothing. */
    TempOutput(Path folder) {
        path = folder.resolve(PREFIX + UUID.randomUUID() + ".tmp");
        Runtime.getRuntime().addShutdownHook(onExit);
    }

    Path path() {
        return path;
    }

    /** Runs a step that creates or moves files: whole, or once the JVM is stopping not at all. */
    synchronized void change(Change step) throws IOException {
        if (abandoned) {
            throw new IOException("interrupted");
        }
        step.run();
    }

    private synchronized void abandon() {
        abandoned = true;
        if (!Files.exists(path, LinkOption.NOFOLLOW_LINKS)) {
            return;
        }
        try (Stream<Path> entries = Files.walk(path)) {
            for (Path entry : entries.sorted(Comparator.reverseOrder()).toList()) {
                Files.delete(entry);
            }
        } catch (IOException | UncheckedIOException e) {
            System.getLogger("dev.shunt").log(Level.WARNING, "cannot delete " + path + ": " + e);
        }
    }

    @Override
    public void close() {
        abandon();
        try {
            Runtime.getRuntime().removeShutdownHook(onExit);
        } catch (IllegalStateException stopping) {
            // The hook has nothing left to do.
        }
    }
}
