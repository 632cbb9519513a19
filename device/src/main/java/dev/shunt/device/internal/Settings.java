package dev.shunt.device.internal;

import static java.util.Objects.requireNonNull;

import java.nio.file.Path;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Reads the environment. A value that does not parse is an error that names its variable. */
public final class Settings {
    private static volatile @Nullable Path cacheDirectory;

    private final Map<String, String> variables;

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
        return Optional.ofNullable(variables.get(name)).map(String::strip).filter(value -> !value.isEmpty());
    }

    public Optional<Long> number(String name, long least, long most) {
        return text(name).map(value -> {
            if (value.matches("\\+?[0-9]{1,18}") && Long.parseLong(value) >= least && Long.parseLong(value) <= most) {
                return Long.parseLong(value);
            }
            throw new IllegalArgumentException(
                    name + " must be a whole number from " + least + " to " + most + ", but is '" + value + "'");
        });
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
