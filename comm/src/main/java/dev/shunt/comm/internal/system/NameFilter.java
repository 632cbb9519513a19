package dev.shunt.comm.internal.system;

import java.util.List;
import java.util.regex.Pattern;

/**
 * A list in the syntax of {@code NCCL_SOCKET_IFNAME} and {@code NCCL_IB_HCA}: prefixes between commas, each with an
 * optional {@code :port}, which may be empty, and after which the rail and plane are ignored. A leading {@code ^}
 * excludes them, and a following {@code =} asks for whole names.
 */
public record NameFilter(boolean excludes, boolean exact, List<String> entries) {
    public static final int ANY_PORT = -1;

    public static NameFilter parse(String text) {
        boolean excludes = text.startsWith("^");
        boolean exact = text.startsWith("=", excludes ? 1 : 0);
        String list = text.substring((excludes ? 1 : 0) + (exact ? 1 : 0));
        return new NameFilter(
                excludes,
                exact,
                Pattern.compile(",")
                        .splitAsStream(list)
                        .map(String::strip)
                        .filter(entry -> !entry.isEmpty())
                        .toList());
    }

    public boolean accepts(String name, int port) {
        return entries.isEmpty() || entries.stream().anyMatch(entry -> matches(entry, name, port)) != excludes;
    }

    private boolean matches(String entry, String name, int port) {
        String[] parts = entry.split(":", -1);
        boolean samePort =
                parts.length == 1 || parts[1].isEmpty() || port == ANY_PORT || parts[1].equals(String.valueOf(port));
        return samePort && (exact ? name.equals(parts[0]) : name.startsWith(parts[0]));
    }
}
