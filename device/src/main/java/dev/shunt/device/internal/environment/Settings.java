package dev.shunt.device.internal.environment;

import static java.util.Objects.requireNonNull;

import java.nio.file.Path;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Reads the environment, and for NCCL's variables also NCCL's files. A value that does not parse is an error that names
 * its variable.
 */
public final class Settings {
    private static final String NCCL = "NCCL_";

    private static volatile @Nullable Path cacheDirectory;

    private final Map<String, String> variables;
    private volatile @Nullable Map<String, String> ncclFiles;

    public Settings(Map<String, String> variables) {
        this.variables = variables;
    }

    public static Settings ofEnvironment() {
        return new Settings(System.getenv());
    }

    public static void overrideCacheDirectory(Path directory) {
        cacheDirectory = requireNonNull(directory);
    }

    /** The variable without surrounding blanks; empty if it is unset or blank. */
    public Optional<String> text(String name) {
        return Optional.ofNullable(sourceOf(name).get(name)).map(String::strip).filter(value -> !value.isEmpty());
    }

    /** Whether a switch is anything but 0. */
    public boolean allows(String name) {
        return number(name, Integer.MIN_VALUE, Integer.MAX_VALUE).orElse(1L) != 0;
    }

    /** NCCL's may also be hexadecimal or octal, as in C. */
    public Optional<Long> number(String name, long least, long most) {
        return text(name).map(value -> parse(name, value)
                .filter(number -> number >= least && number <= most)
                .orElseThrow(() -> new IllegalArgumentException(
                        name + " must be a whole number from " + least + " to " + most + ", but is '" + value + "'"
                                + (variables.containsKey(name)
                                        ? ""
                                        : " in NCCL_CONF_FILE, ~/.nccl.conf or " + NcclFiles.SYSTEM))));
    }

    private static Optional<Long> parse(String name, String value) {
        if (name.startsWith(NCCL)) {
            return Optional.of(value)
                    .filter(text -> text.matches("[-+]?(0[xX]\\p{XDigit}{1,15}|0[0-7]{0,18}|[1-9][0-9]{0,17})"))
                    .map(Long::decode);
        }
        return Optional.of(value)
                .filter(text -> text.matches("\\+?[0-9]{1,18}"))
                .map(Long::valueOf);
    }

    private Map<String, String> sourceOf(String name) {
        if (!name.startsWith(NCCL) || variables.containsKey(name)) {
            return variables;
        }
        Map<String, String> read = ncclFiles;
        if (read == null) {
            read = NcclFiles.read(variables, NcclFiles.SYSTEM);
            ncclFiles = read;
        }
        return read;
    }

    public Path cacheDirectory() {
        Path chosen = cacheDirectory;
        if (chosen != null) {
            return chosen;
        }
        return text("SHUNT_CACHE_DIR")
                .map(Path::of)
                .or(() -> text("XDG_CACHE_HOME").map(home -> Path.of(home, "shunt")))
                .orElseGet(() -> Path.of(text("HOME").orElse(System.getProperty("user.home")), ".cache", "shunt"));
    }
}
