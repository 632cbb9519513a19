package dev.shunt.device.internal.environment;

import dev.shunt.device.internal.Sizes;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The files of {@code NAME=value} lines in which a user and a cluster keep NCCL's settings. */
final class NcclFiles {
    static final Path SYSTEM = Path.of("/etc/nccl.conf");

    private static final int MOST_BYTES = 1 << 20;
    private static final Pattern ASSIGNMENT = Pattern.compile("(?:export\\s+)?(\\w+)\\s*=(.*)");
    private static final Set<String> WARNED = ConcurrentHashMap.newKeySet();

    private NcclFiles() {}

    /** As in NCCL, the user's file comes before the system's, and the first line that sets a name wins. */
    static Map<String, String> read(Map<String, String> variables, Path system) {
        Map<String, String> values = new HashMap<>();
        String named = variables.getOrDefault("NCCL_CONF_FILE", "").strip();
        Path own = named.isEmpty() ? Path.of(variables.getOrDefault("HOME", "/"), ".nccl.conf") : Path.of(named);
        if (!named.isEmpty() || Files.exists(own)) {
            addLines(own, values);
        }
        if (Files.exists(system)) {
            addLines(system, values);
        }
        return values;
    }

    private static void addLines(Path file, Map<String, String> values) {
        List<String> lines = textOf(file).lines().map(String::strip).toList();
        for (int index = 0; index < lines.size(); index++) {
            Matcher assignment = ASSIGNMENT.matcher(lines.get(index));
            if (assignment.matches()) {
                values.putIfAbsent(assignment.group(1).toUpperCase(Locale.ROOT), assignment.group(2));
            } else if (!lines.get(index).isEmpty() && !lines.get(index).startsWith("#")) {
                warn(file, "line " + (index + 1) + " is not NAME=value in UTF-8, so such lines are ignored");
            }
        }
    }

    // NCCL goes on without a file that it cannot read, so a job that runs with it must run with Shunt.
    private static String textOf(Path file) {
        try {
            if (Files.isRegularFile(file) && Files.size(file) <= MOST_BYTES) {
                return new String(Files.readAllBytes(file), StandardCharsets.UTF_8).replace("\uFEFF", "");
            }
            warn(file, "it is ignored, since it is not a file of at most " + Sizes.describe(MOST_BYTES));
        } catch (IOException e) {
            warn(file, "it is ignored, since it cannot be read (" + e + ")");
        }
        return "";
    }

    private static void warn(Path file, String problem) {
        if (WARNED.add(file.toString())) {
            System.getLogger("dev.shunt").log(Level.WARNING, "NCCL's settings in " + file + ": " + problem);
        }
    }
}
