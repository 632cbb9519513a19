package dev.shunt.comm.internal;

import dev.shunt.device.internal.Sizes;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** This process's soft limits, as {@code ulimit} would show them. */
public final class ProcessLimits {
    private ProcessLimits() {}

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
