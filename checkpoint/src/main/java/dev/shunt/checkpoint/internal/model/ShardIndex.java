package dev.shunt.checkpoint.internal.model;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * The index of a sharded checkpoint.
 *
 * @param name of its own file
 * @param fileOfTensor paths from the checkpoint's folder
 */
public record ShardIndex(String name, ObjectNode json, Map<String, String> fileOfTensor) {
    private static final String USUAL_NAME = "model.safetensors.index.json";
    private static final String WEIGHT_MAP = "weight_map";

    /** The one among a folder's own files, if there is one. */
    static Optional<ShardIndex> find(Path folder, List<String> names) {
        List<String> indexes = names.contains(USUAL_NAME)
                ? List.of(USUAL_NAME)
                : names.stream().filter(ShardIndex::isIndex).toList();
        if (indexes.size() > 1) {
            throw new BadFileException(folder, "it has several indexes, " + indexes + "; move all but one away");
        }
        return indexes.stream().findFirst().map(name -> read(folder, name));
    }

    static boolean isIndex(String name) {
        return name.toLowerCase(Locale.ROOT).endsWith(".safetensors.index.json");
    }

    boolean hidesOthers() {
        return name.equals(USUAL_NAME);
    }

    /** Of an index that is about to be replaced. One that is missing or unsound vouches for no file. */
    public static Set<String> shardsListedIn(Path file) {
        try {
            ShardIndex index = read(requireNonNull(file.getParent()), String.valueOf(file.getFileName()));
            return index.fileOfTensor.values().stream()
                    .filter(shard -> Checkpoint.isSafetensors(shard) && !shard.contains("/")) // a folder may be a link
                    .collect(Collectors.toSet());
        } catch (BadFileException unsound) {
            return Set.of();
        }
    }

    private static ShardIndex read(Path folder, String name) {
        Path file = folder.resolve(name);
        ObjectNode json = JsonFiles.read(file);
        if (!json.path(WEIGHT_MAP).isObject() || json.path(WEIGHT_MAP).isEmpty()) {
            throw new BadFileException(file, "it has no \"weight_map\" that names each tensor's file");
        }
        Map<String, String> files = new LinkedHashMap<>();
        json.path(WEIGHT_MAP).properties().forEach(entry -> files.put(entry.getKey(), shardOf(file, entry)));
        json.putObject(WEIGHT_MAP);
        return new ShardIndex(name, json, files);
    }

    // By its text alone: in the Hub's cache every file is a link that leads outside.
    private static String shardOf(Path index, Map.Entry<String, JsonNode> entry) {
        String claim = "it puts tensor '" + entry.getKey() + "' in " + entry.getValue();
        String text = entry.getValue().isTextual() ? entry.getValue().textValue() : "";
        if (text.isEmpty() || text.indexOf('\0') >= 0) {
            throw new BadFileException(index, claim + ", which is not the name of a file");
        }
        Path shard = Path.of(text).normalize();
        if (shard.isAbsolute() || shard.startsWith("..")) {
            throw new BadFileException(index, claim + ", which is outside the folder; shards must be inside it");
        }
        if (!Files.isRegularFile(index.resolveSibling(shard))) {
            throw new BadFileException(index, claim + ", which is missing; copy or download it");
        }
        return shard.toString();
    }

    /** This index's other fields, for other tensors. */
    public ObjectNode describing(Map<String, String> files, long totalBytes) {
        ObjectNode copy = json.deepCopy();
        ObjectNode metadata = copy.path("metadata") instanceof ObjectNode kept ? kept : copy.putObject("metadata");
        metadata.put("total_size", totalBytes);
        new TreeMap<>(files).forEach(copy.putObject(WEIGHT_MAP)::put);
        return copy;
    }
}
