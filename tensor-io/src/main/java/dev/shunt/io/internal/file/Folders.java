package dev.shunt.io.internal.file;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Lists folders. */
public final class Folders {
    // What version control, the Hub's client and Shunt keep for themselves.
    private static final Pattern BOOKKEEPING =
            Pattern.compile("\\.git|\\.cache|" + Pattern.quote(TempOutput.PREFIX) + ".*");

    private Folders() {}

    /** In order. */
    public static List<String> namesIn(Path folder) throws IOException {
        try (Stream<Path> entries = Files.list(folder)) {
            return entries.map(entry -> entry.getFileName().toString()).sorted().toList();
        }
    }

    /** The files at any depth, by their paths from the folder. Links are followed. */
    public static List<String> filesIn(Path folder) throws IOException {
        List<String> files = new ArrayList<>();
        collect(folder, "", List.of(), files);
        return files;
    }

    private static void collect(Path folder, String prefix, List<Path> above, List<String> files) throws IOException {
        Path real = folder.toRealPath();
        if (above.stream().anyMatch(ancestor -> ancestor.startsWith(real))) {
            throw new BadFileException(folder, "it links back to " + real + ", which holds it; remove the link");
        }
        List<Path> within = new ArrayList<>(above);
        within.add(real);
        for (String name : namesIn(folder)) {
            Path entry = folder.resolve(name);
            if (BOOKKEEPING.matcher(name).matches()) {
                continue;
            }
            if (Files.isDirectory(entry)) {
                collect(entry, prefix + name + "/", within, files);
            } else if (Files.isRegularFile(entry)) {
                files.add(prefix + name);
            } else if (!Files.exists(entry)) {
                throw new BadFileException(entry, "it is a link to a missing file; download it again, or remove it");
            }
        }
    }
}
