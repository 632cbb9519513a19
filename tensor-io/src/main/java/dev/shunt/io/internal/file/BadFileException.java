package dev.shunt.io.internal.file;

import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.stream.Collectors;

/** A file that the user named cannot be used. The message names the file and the cause. */
public final class BadFileException extends IllegalArgumentException {
    public static final String LFS_START = "version https://git-lfs";
    public static final String LFS_PROBLEM = "it is a Git LFS pointer, not the file itself; run git lfs pull";
    private static final long serialVersionUID = 1L;

    public BadFileException(Path file, String problem) {
        super(printable(file + ": " + problem));
    }

    public BadFileException(Path file, String action, IOException cause) {
        super(printable(file + ": " + action + ": " + reasonOf(cause)), cause);
    }

    /** Text from a file, with nothing in it that a terminal would obey. */
    public static String printable(String text) {
        return text.chars()
                .mapToObj(c -> Character.isISOControl(c) ? String.format("\\x%02x", c) : String.valueOf((char) c))
                .collect(Collectors.joining());
    }

    static String reasonOf(IOException cause) {
        if (cause instanceof NoSuchFileException) {
            return "no such file or directory";
        }
        if (cause instanceof AccessDeniedException) {
            return "permission denied";
        }
        return String.valueOf(cause instanceof FileSystemException system ? system.getReason() : cause.getMessage());
    }
}
