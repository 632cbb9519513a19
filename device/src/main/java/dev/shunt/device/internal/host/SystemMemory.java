package dev.shunt.device.internal.host;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** How much host memory can still be had. */
final class SystemMemory {
    private static final Pattern AVAILABLE = Pattern.compile("MemAvailable:\\s+(\\d+) kB");
    private static final Pattern LIMIT = Pattern.compile("^(\\d{1,18})$", Pattern.MULTILINE);

    private SystemMemory() {}

    /** What the kernel has available, capped by a container's limit; unbounded where neither can be read. */
    static long availableBytes() {
        long system = find("/proc/meminfo", AVAILABLE).map(kib -> kib * 1024).orElse(Long.MAX_VALUE);
        return Math.min(system, find("/sys/fs/cgroup/memory.max", LIMIT).orElse(Long.MAX_VALUE));
    }

    private static Optional<Long> find(String file, Pattern number) {
        try {
            Matcher match = number.matcher(Files.readString(Path.of(file)));
            return match.find() ? Optional.of(Long.parseLong(match.group(1))) : Optional.empty();
        } catch (IOException e) {
            return Optional.empty();
        }
    }
}
