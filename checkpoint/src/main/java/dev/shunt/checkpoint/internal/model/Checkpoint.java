package dev.shunt.checkpoint.internal.model;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.Folders;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** A safetensors file, or a Hugging Face folder. Opening one checks all of it, but reads no tensor. */
public final class Checkpoint implements StoredModel {
    public static final String CONFIG = "config.json";

    private static final System.Logger LOG = System.getLogger("dev.shunt");
    private static final String UNSHARDED = "model.safetensors";
    private static final Pattern NUMBERED = Pattern.compile("(.*-)(\\d{1,6})(-of-(\\d{1,6})\\.safetensors)");

    private final Path path;
    private final boolean isFolder;
    private final Cleanup cleanup = new Cleanup();
    private final Map<String, SafetensorsFile> shards = new TreeMap<>();
    private final Map<String, Entry> tensors = new LinkedHashMap<>();
    private final List<String> otherFiles = new ArrayList<>();
    private Optional<ShardIndex> index = Optional.empty();
    private Optional<ObjectNode> config = Optional.empty();
    private List<Recipe> configuredBlocks = List.of();

    /** A tensor. Its {@code shard} is its file's path from the folder, and empty if the checkpoint is one file. */
    public record Entry(String shard, SafetensorsFile file, StoredTensor tensor) {}

    private Checkpoint(Path path) {
        this.path = path;
        isFolder = Files.isDirectory(path);
    }

    /** Throws {@link BadFileException} unless it is whole and consistent. */
    public static Checkpoint open(Path path) {
        Checkpoint checkpoint = new Checkpoint(path);
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(checkpoint::close);
            if (checkpoint.isFolder) {
                checkpoint.openFolder();
            } else if (path.toString().endsWith(".json")) {
                throw new BadFileException(path, "it is JSON; name the checkpoint's folder instead");
            } else {
                checkpoint.openShard("");
            }
            onFailure.transfer();
            return checkpoint;
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read it", e);
        }
    }

    private void openFolder() throws IOException {
        List<String> names = Folders.namesIn(path).stream()
                .filter(name -> !name.startsWith("."))
                .toList();
        index = ShardIndex.find(path, names);
        index.<Collection<String>>map(
                        found -> new TreeSet<>(found.fileOfTensor().values()))
                .orElseGet(() -> unindexedShards(names))
                .forEach(this::openShard);
        index.ifPresent(this::checkListed);
        config = names.contains(CONFIG) ? Optional.of(JsonFiles.read(path.resolve(CONFIG))) : Optional.empty();
        configuredBlocks = config.map(QuantizationConfig::blocksOf).orElse(List.of());

        for (String file : Folders.filesIn(path)) {
            if (shards.containsKey(file)
                    || file.equals(CONFIG)
                    || index.filter(found -> found.name().equals(file)).isPresent()) {
                continue;
            }
            if (file.equals(UNSHARDED)) {
                LOG.log(Level.WARNING, file + " is not in the index, and would hide it, so it is left out");
            } else if (!Files.isReadable(path.resolve(file))) {
                throw new BadFileException(path.resolve(file), "cannot read it: permission denied");
            } else {
                otherFiles.add(file);
            }
        }
    }

    private List<String> unindexedShards(List<String> names) {
        List<String> found = names.contains(UNSHARDED)
                ? List.of(UNSHARDED)
                : names.stream().filter(Checkpoint::isSafetensors).toList();
        if (found.isEmpty()) {
            throw new BadFileException(
                    path, "it holds no .safetensors file; name the folder that does, or save the model as safetensors");
        }
        Matcher numbered = NUMBERED.matcher(found.get(found.size() - 1));
        if (numbered.matches() && found.size() < Integer.parseInt(numbered.group(4))) {
            throw new BadFileException(
                    path,
                    "it has no index, and only " + found.size() + " of " + Integer.parseInt(numbered.group(4))
                            + " shards; copy or download the missing ones");
        }
        return found;
    }

    private void openShard(String name) {
        SafetensorsFile file = cleanup.add(SafetensorsFile.open(path.resolve(name)), SafetensorsFile::close);
        shards.put(name, file);
        for (StoredTensor tensor : file.tensors().values()) {
            String listedIn =
                    index.map(found -> found.fileOfTensor().get(tensor.name())).orElse(name);
            Entry earlier = listedIn.equals(name) ? tensors.put(tensor.name(), new Entry(name, file, tensor)) : null;
            if (earlier != null) {
                throw new BadFileException(
                        path,
                        "tensor '" + tensor.name() + "' is in both " + earlier.shard + " and " + name
                                + ", and no index says which counts");
            }
        }
    }

    private void checkListed(ShardIndex listing) {
        listing.fileOfTensor().forEach((tensor, shard) -> {
            if (!tensors.containsKey(tensor)) {
                throw new BadFileException(
                        path.resolve(listing.name()),
                        "it puts tensor '" + tensor + "' in " + shard + ", where it is missing");
            }
        });
    }

    @Override
    public Path path() {
        return path;
    }

    public boolean isFolder() {
        return isFolder;
    }

    /** By name, in the order of the shards. */
    public Map<String, Entry> tensors() {
        return Collections.unmodifiableMap(tensors);
    }

    /** By their paths from the folder. */
    public Map<String, SafetensorsFile> shards() {
        return shards;
    }

    public Optional<ShardIndex> index() {
        return index;
    }

    public Optional<ObjectNode> config() {
        return config;
    }

    /** Apart from the shards, the index and the configuration. */
    public List<String> otherFiles() {
        return otherFiles;
    }

    /** Whether another file of this name would be taken for these weights, or for a part of them. */
    public boolean wouldBeLoadedBeside(String name) {
        if (name.startsWith(".")) {
            return false;
        }
        if (ShardIndex.isIndex(name)) {
            return !index.map(ShardIndex::hidesOthers).orElse(false);
        }
        boolean takesAll = index.isEmpty() && !shards.containsKey(UNSHARDED);
        return name.equals(UNSHARDED)
                || name.equals(QuantizationConfig.MODELOPT_FILE)
                || (takesAll && isSafetensors(name));
    }

    static boolean isSafetensors(String name) {
        return name.toLowerCase(Locale.ROOT).endsWith(".safetensors");
    }

    @Override
    public List<String> files() {
        return isFolder
                ? Stream.concat(shards.keySet().stream(), otherFiles.stream()).toList()
                : List.of();
    }

    @Override
    public List<StoredTensor> storedTensors() {
        return tensors.values().stream().map(Entry::tensor).toList();
    }

    @Override
    public Optional<Architecture> architecture() {
        return Optional.of(new Architecture(config.orElseGet(JsonNodeFactory.instance::objectNode)))
                .filter(unused -> isFolder);
    }

    public Roles roles(UserRules rules) {
        Map<String, Integer> dimensions = new HashMap<>();
        tensors.forEach(
                (name, entry) -> dimensions.put(name, entry.tensor.shape().size()));
        return new Roles(architecture(), rules, dimensions);
    }

    @Override
    public UserRules rules() {
        return UserRules.NONE;
    }

    @Override
    public Map<String, String> metadata() {
        return shards.values().iterator().next().metadata();
    }

    public List<Recipe> configuredBlocks() {
        return configuredBlocks;
    }

    @Override
    public List<Recipe> statedBlocksOf(String name) {
        return configuredBlocks;
    }

    @Override
    public void read(String name, long offset, ByteBuffer buffer) {
        Entry entry = requireNonNull(tensors.get(name));
        entry.file.read(entry.tensor, offset, buffer);
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
