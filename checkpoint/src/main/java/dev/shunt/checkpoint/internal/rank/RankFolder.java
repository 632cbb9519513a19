package dev.shunt.checkpoint.internal.rank;

import static java.util.Objects.requireNonNull;

import dev.shunt.checkpoint.internal.model.StoredModel;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.Folders;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;

/** The rank files of one reshard, read as the whole tensors that they are parts of. */
public final class RankFolder implements StoredModel {
    public static final Pattern FILES = Pattern.compile("rank-(\\d+)\\.safetensors");

    private final Path path;
    private final Cleanup cleanup = new Cleanup();
    private final Map<String, ScatteredTensor> tensors = new LinkedHashMap<>();
    private final Map<String, Recipe> blocks = new HashMap<>();
    private final List<String> files;
    private final RankMetadata first;

    private RankFolder(Path path, List<String> files, RankMetadata first) {
        this.path = path;
        this.files = files;
        this.first = first;
    }

    public static String fileOf(long rank) {
        return "rank-" + rank + ".safetensors";
    }

    /** Nothing unless all its safetensors files are rank files with metadata. Refuses those that are not one run's. */
    public static Optional<RankFolder> open(Path path) {
        List<String> files = weightFilesIn(path);
        if (files.isEmpty() || !files.stream().allMatch(FILES.asMatchPredicate())) {
            return Optional.empty();
        }
        try (SafetensorsFile any = SafetensorsFile.open(path.resolve(files.get(0)));
                Cleanup onFailure = new Cleanup()) {
            Optional<RankFolder> folder = RankMetadata.of(any).map(metadata -> new RankFolder(path, files, metadata));
            folder.ifPresent(opened -> onFailure.add(opened, RankFolder::close).openFiles());
            onFailure.transfer();
            return folder;
        }
    }

    private static List<String> weightFilesIn(Path path) {
        try {
            return Files.isDirectory(path)
                    ? Folders.namesIn(path).stream()
                            .filter(name -> !name.startsWith(".") && name.endsWith(".safetensors"))
                            .toList()
                    : List.of();
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read it", e);
        }
    }

    private void openFiles() {
        long ranks = first.ranks();
        for (int rank = 0; rank < Math.max(ranks, files.size()); rank++) {
            if (!files.contains(fileOf(rank))) {
                throw new BadFileException(
                        path,
                        "it has " + files.size() + " files of a run with " + ranks + " ranks, and " + fileOf(rank)
                                + " is missing; put all the files of one run there");
            }
            SafetensorsFile file =
                    cleanup.add(SafetensorsFile.open(path.resolve(fileOf(rank))), SafetensorsFile::close);
            add(file, metadataOf(file, rank));
        }
        tensors.forEach((name, tensor) -> {
            if (!tensor.isComplete()) {
                throw new BadFileException(
                        path, "its files' parts do not make up tensor '" + name + "'; use the files of one run");
            }
        });
    }

    private RankMetadata metadataOf(SafetensorsFile file, int rank) {
        return RankMetadata.of(file)
                .filter(own -> own.rank() == rank && own.ranks() == first.ranks())
                .filter(own -> own.architecture().equals(first.architecture()))
                .orElseThrow(() -> new BadFileException(
                        file.path(),
                        "it is not rank " + rank + " of the same " + first.ranks() + " as " + files.get(0)
                                + "; use the files of one run, under their own names"));
    }

    private void add(SafetensorsFile file, RankMetadata metadata) {
        file.tensors().forEach((name, local) -> {
            RankMetadata.Entry entry = metadata.find(name)
                    .orElseThrow(() -> new BadFileException(
                            file.path(),
                            name.endsWith(WeightNames.SCALES_SUFFIX)
                                    ? "the scales '" + name + "' are for blocks of this rank's part alone, which cannot"
                                            + " be joined to the others'; shunt dequantize each file first"
                                    : "its metadata does not say what tensor '" + name + "' is a part of"));
            tensors.computeIfAbsent(
                            name,
                            unused -> new ScatteredTensor(StoredTensor.of(
                                    name, local.type(), entry.slice().shape())))
                    .add(file, local, entry.slice());
            entry.blocks().ifPresent(recipe -> blocks.put(name, recipe));
        });
    }

    @Override
    public Path path() {
        return path;
    }

    @Override
    public List<StoredTensor> storedTensors() {
        return tensors.values().stream().map(ScatteredTensor::whole).toList();
    }

    @Override
    public Optional<Architecture> architecture() {
        return first.architecture();
    }

    @Override
    public UserRules rules() {
        return first.rules();
    }

    @Override
    public Map<String, String> metadata() {
        return first.entries();
    }

    @Override
    public List<Recipe> statedBlocksOf(String name) {
        return Optional.ofNullable(blocks.get(name)).stream().toList();
    }

    @Override
    public void read(String name, long offset, ByteBuffer buffer) {
        requireNonNull(tensors.get(name)).read(offset, buffer);
    }

    @Override
    public List<String> files() {
        return files;
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
