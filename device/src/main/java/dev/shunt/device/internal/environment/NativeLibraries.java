package dev.shunt.device.internal.environment;

import dev.shunt.device.ShuntException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Says why a native library did not load. */
public final class NativeLibraries {
    // The loader's words for a file that it may read but not run.
    private static final Pattern UNMAPPED = Pattern.compile("(/[^:]*)/[^/:]*: failed to map segment");

    private NativeLibraries() {}

    /** The cause, if {@code error} shows it, or else {@code likelyCause}. */
    public static ShuntException explain(LinkageError error, String likelyCause) {
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            Matcher folder = UNMAPPED.matcher(String.valueOf(cause.getMessage()));
            if (folder.find()) {
                return new ShuntException(
                        "cannot run a native library from " + folder.group(1) + ", which seems to be mounted noexec;"
                                + " have them unpacked elsewhere, with -Dorg.bytedeco.javacpp.cachedir=FOLDER and"
                                + " -Djna.tmpdir=FOLDER (for a command, in JAVA_OPTS)",
                        error);
            }
        }
        return new ShuntException(likelyCause, error);
    }
}
