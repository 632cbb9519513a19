package dev.shunt.io.internal.file;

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
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Where output goes: one file, or a folder. Nothing shows there until {@link #publish}. */
public final class AtomicOutput implements AutoCloseable {
    private final Path path;
    private final boolean intoExistingFolder;
    private final Set<String> superseded;
    private final TempOutput temporary;
    private final Path staged;

    private AtomicOutput(Path path, boolean intoExistingFolder, Set<String> superseded) {
        this.path = path;
        this.superseded = superseded;
        this.intoExistingFolder = intoExistingFolder;
        // An existing folder may be a mount point, or someone's working directory, so it is never renamed.
        temporary = new TempOutput(
                intoExistingFolder ? path : requireNonNull(path.toAbsolutePath().getParent()));
        staged = temporary.path().resolve("new");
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

    public static AtomicOutput ofFile(Path path) {
        checkFile(path);
        return new AtomicOutput(path, false, Set.of());
    }

    /**
     * An existing folder loses only the files that are {@code written}, and those of an earlier output that the new one
     * {@code superseded}. It is refused if it would keep one that {@code isLoaded} with the output, or instead of it.
     */
    public static AtomicOutput ofFolder(
            Path path, Set<String> written, Set<String> superseded, Predicate<String> isLoaded) throws IOException {
        if (!Files.exists(path, LinkOption.NOFOLLOW_LINKS)) {
            checkParent(path);
            return new AtomicOutput(path, false, Set.of());
        }
        if (!Files.isDirectory(path) || !Files.isWritable(path)) {
            throw new BadFileException(path, "it must be a writable folder, or a new name");
        }
        for (String name : Folders.namesIn(path)) {
            if (!written.contains(name) && !superseded.contains(name) && isLoaded.test(name)) {
                throw new BadFileException(
                        path.resolve(name),
                        "it would be loaded with the output, or instead of it; move it away, or write somewhere else");
            }
        }
        written.forEach(name -> checkWayIsClear(path, name));
        return new AtomicOutput(path, true, superseded);
    }

    // A file replaces only a file, and a folder nothing.
    private static void checkWayIsClear(Path folder, String name) {
        if (Files.isDirectory(folder.resolve(name))) {
            throw new BadFileException(
                    folder.resolve(name), "the output has a file of this folder's name; move it away");
        }
        for (Path above = Path.of(name).getParent(); above != null; above = above.getParent()) {
            Path there = folder.resolve(above);
            if (Files.exists(there, LinkOption.NOFOLLOW_LINKS) && !Files.isDirectory(there)) {
                throw new BadFileException(there, "the output has a folder of this file's name; move it away");
            }
        }
    }

    private static void checkParent(Path path) {
        Path folder = path.toAbsolutePath().getParent();
        if (folder == null || !Files.isDirectory(folder) || !Files.isWritable(folder)) {
            throw new BadFileException(path, "its folder does not exist or is not writable");
        }
    }

    public void checkRoom(long bytes) throws IOException {
        long free = Files.getFileStore(temporary.path().getParent()).getUsableSpace();
        // Some file systems do not know, and say 0.
        if (free > 0 && free < bytes) {
            throw new BadFileException(
                    path, "it needs " + Sizes.describe(bytes) + ", but its disk has " + Sizes.describe(free) + " free");
        }
    }

    /** Creates a file of the folder; or, given an empty name, the one file. */
    public FileChannel create(String name) throws IOException {
        Path file = staged.resolve(name);
        temporary.change(() -> {
            Files.createDirectories(requireNonNull(file.getParent()));
            Files.createFile(file);
        });
        return FileChannel.open(file, StandardOpenOption.WRITE);
    }

    public void publish() throws IOException {
        temporary.change(() -> {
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
        Path retired = Files.createDirectory(temporary.path().resolve("old"));
        List<Move> arrivals = new ArrayList<>();
        merge(staged, path, arrivals);
        List<Move> moves = new ArrayList<>();
        Stream.concat(superseded.stream().map(path::resolve), arrivals.stream().map(Move::to))
                .distinct()
                .filter(old -> Files.exists(old, LinkOption.NOFOLLOW_LINKS) && !Files.isDirectory(old))
                .forEach(old -> moves.add(new Move(old, retired.resolve(String.valueOf(moves.size())))));
        moves.addAll(arrivals);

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

    // A folder that is there already keeps what it holds.
    private static void merge(Path from, Path to, List<Move> arrivals) throws IOException {
        for (String name : Folders.namesIn(from)) {
            if (Files.isDirectory(from.resolve(name)) && Files.isDirectory(to.resolve(name))) {
                merge(from.resolve(name), to.resolve(name), arrivals);
            } else {
                arrivals.add(new Move(from.resolve(name), to.resolve(name)));
            }
        }
    }

    public ShuntException failure(IOException cause) {
        return new ShuntException(path + ": cannot write it: " + BadFileException.reasonOf(cause), cause);
    }

    @Override
    public void close() {
        temporary.close();
    }
}
