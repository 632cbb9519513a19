package dev.shunt.headers;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** The {@code .cuh} files inside this jar. */
public final class HeaderBundle {
    private static final Pattern INCLUDE = Pattern.compile("^#include \"([^\"]+)\"", Pattern.MULTILINE);

    private HeaderBundle() {}

    /** The text of {@code header} and of all that it includes, by name, in name order. */
    public static Map<String, String> withIncludes(String header) {
        Map<String, String> found = new TreeMap<>();
        collect(header, found);
        return found;
    }

    private static void collect(String header, Map<String, String> found) {
        if (found.containsKey(header)) {
            return;
        }
        String text = read(header);
        found.put(header, text);
        INCLUDE.matcher(text).results().forEach(include -> collect(include.group(1), found));
    }

    private static String read(String header) {
        try (InputStream in = HeaderBundle.class.getResourceAsStream(header)) {
            if (in == null) {
                throw new IllegalArgumentException("the header bundle has no " + header
                        + "; if Shunt's jars were repackaged, keep the .cuh resources of jit-headers");
            }
            return new String(in.readAllBytes(), StandardCharsets.UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException("cannot read " + header + " from the header bundle", e);
        }
    }
}
