package dev.shunt.comm.internal.system;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** This process's soft limits, as {@code ulimit} would show them. */
public final class ProcessLimits {
    // The JVM needs descriptors to load classes, and a class that has failed to load once never does.
    private static final int SPARE_DESCRIPTORS = 32;

    private ProcessLimits() {}

    /** Throws unless this process can open {@code count} more files or sockets, which {@code purpose} needs. */
    public static void checkDescriptors(long count, String purpose) {
        File descriptors = new File("/proc/self/fd");
        String[] open = descriptors.list();
        long limit = openFiles()
                .filter(text -> text.matches("\\d+"))
                .map(Long::valueOf)
                .orElse(Long.MAX_VALUE);
        long free = open == null ? 0 : limit - open.length; // listing them takes one too
        if (descriptors.isDirectory() && free < count + SPARE_DESCRIPTORS) {
            throw new ShuntException("too few file descriptors for " + purpose + ": " + (count + SPARE_DESCRIPTORS)
                    + " must be free, but " + free + " are; raise ulimit -n");
        }
    }

    public static Optional<String> lockedMemory() {
        return find("Max locked memory")
                .map(limit -> limit.matches("\\d+") ? Sizes.describe(Long.parseLong(limit)) : limit);
    }

    public static Optional<String> openFiles() {
        return find("Max open files");
    }

    private static Optional<String> find(String name) {
        try {
            Matcher line = Pattern.compile(name + "\\s+(\\S+)").matcher(Files.readString(Path.of("/proc/self/limits")));
            return line.find() ? Optional.of(line.group(1)) : Optional.empty();
        } catch (IOException e) {
            return Optional.empty();
        }
    }
}
