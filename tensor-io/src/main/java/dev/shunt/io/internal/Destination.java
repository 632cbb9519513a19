package dev.shunt.io.internal;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Where output goes: one file, or a folder. Nothing shows there until {@link #publish}. */
public final class Destination implements AutoCloseable {
    private final Path path;
    private final boolean intoExistingFolder;
    private final Predicate<String> isStale;
    private final Draft draft;
    private final Path staged;

    private Destination(Path path, boolean intoExistingFolder, Predicate<String> isStale) {
        this.path = path;
        this.isStale = isStale;
        this.intoExistingFolder = intoExistingFolder;
        // An existing folder may be a mount point, or someone's working directory, so it is never renamed.
        draft = new Draft(
                intoExistingFolder ? path : requireNonNull(path.toAbsolutePath().getParent()));
        staged = draft.path().resolve("new");
    }

    /** Refuses a file that could not be written, so that a command can say so before it does its work. */
    private static void checkFile(Path path) {
        if (Files.exists(path) && !Files.isRegularFile(path)) {
            throw new BadFileException(path, "it is a folder or a device; name a file");
        }
        checkParent(path);
    }

    /** The same, and refuses the command's input, if it has one. */
    public static void checkFile(Path path, @Nullable Path input) {
        checkFile(path);
        try {
            if (input != null && Files.exists(path) && Files.exists(input) && Files.isSameFile(path, input)) {
                throw new BadFileException(path, "it is the input; write the result to another file");
            }
        } catch (IOException e) {
            throw new BadFileException(path, "cannot examine it", e);
        }
    }

    static Destination ofFile(Path path) {
        checkFile(path);
        return new Destination(path, false, name -> false);
    }

    /** {@code stale} names what earlier output leaves that could be taken for part of the new. */
    static Destination ofFolder(Path path, Pattern stale) {
        if (!Files.exists(path, LinkOption.NOFOLLOW_LINKS)) {
            checkParent(path);
            return new Destination(path, false, stale.asMatchPredicate());
        }
        if (!Files.isDirectory(path) || !Files.isWritable(path)) {
            throw new BadFileException(path, "it must be a writable folder, or a new name");
        }
        return new Destination(path, true, stale.asMatchPredicate());
    }

    private static void checkParent(Path path) {
        Path folder = path.toAbsolutePath().getParent();
        if (folder == null || !Files.isDirectory(folder) || !Files.isWritable(folder)) {
            throw new BadFileException(path, "its folder does not exist or is not writable");
        }
    }

    void checkRoom(long bytes) throws IOException {
        long free = Files.getFileStore(draft.path().getParent()).getUsableSpace();
        // Some file systems do not know, and say 0.
        if (free > 0 && free < bytes) {
            throw new BadFileException(
                    path, "it needs " + Sizes.describe(bytes) + ", but its disk has " + Sizes.describe(free) + " free");
        }
    }

    /** Creates a file of the folder; or, given an empty name, the one file. */
    FileChannel create(String name) throws IOException {
        Path file = staged.resolve(name);
        draft.change(() -> {
            Files.createDirectories(requireNonNull(file.getParent()));
            Files.createFile(file);
        });
        return FileChannel.open(file, StandardOpenOption.WRITE);
    }

    /** In an existing folder it replaces only what is stale, and what has the same name. */
    void publish() throws IOException {
        draft.change(() -> {
            if (intoExistingFolder) {
                replaceEntries();
            } else {
                Files.move(staged, path, StandardCopyOption.ATOMIC_MOVE);
            }
        });
    }

    private record Move(Path from, Path to) {}

    // All the old go before any new one comes, so the two are never mixed.
    private void replaceEntries() throws IOException {
        Path retired = Files.createDirectory(draft.path().resolve("old"));
        List<String> names = Folders.namesIn(staged);
        List<Move> moves = new ArrayList<>();
        for (String name : Folders.namesIn(path)) {
            if (names.contains(name) || isStale.test(name)) {
                moves.add(new Move(path.resolve(name), retired.resolve(name)));
            }
        }
        names.forEach(name -> moves.add(new Move(staged.resolve(name), path.resolve(name))));

        Deque<Move> done = new ArrayDeque<>();
        try {
            for (Move move : moves) {
                Files.move(move.from, move.to, StandardCopyOption.ATOMIC_MOVE);
                done.push(move);
            }
        } catch (IOException e) {
            for (Move move : done) {
                Files.move(move.to, move.from, StandardCopyOption.ATOMIC_MOVE);
            }
            throw e;
        }
    }

    ShuntException failure(IOException cause) {
        return new ShuntException(path + ": cannot write it: " + BadFileException.reasonOf(cause), cause);
    }

    @Override
    public void close() {
        draft.close();
    }
}
