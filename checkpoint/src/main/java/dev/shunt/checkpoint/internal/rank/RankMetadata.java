package dev.shunt.checkpoint.internal.rank;

import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** The metadata of a rank file, in the format that docs/checkpoints.md describes. */
public final class RankMetadata {
    private static final int VERSION = 1;
    private static final String PREFIX = "shunt.";
    private static final String FORMAT = PREFIX + "format";
    private static final String RANK = PREFIX + "rank";
    private static final String RANKS = PREFIX + "ranks";
    private static final String CONFIG = PREFIX + "config";
    private static final String RULES = PREFIX + "rules";
    private static final String TENSOR = PREFIX + "tensor.";
    private static final int MAX_PIECES = 64;
    private static final ObjectMapper JSON = JsonFiles.bounded()
            .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
            .build();

    private final Path file;
    private final Map<String, String> entries;

    /** A part of a tensor, and the blocks that its scales are for, if those are known. */
    public record Entry(Slice slice, Optional<Recipe> blocks) {}

    private RankMetadata(Path file, Map<String, String> entries) {
        this.file = file;
        this.entries = new TreeMap<>(entries);
    }

    /** Nothing if it is a plain file. Refuses a later format. */
    public static Optional<RankMetadata> of(SafetensorsFile file) {
        String version = file.metadata().get(FORMAT);
        if (version != null && !version.equals(Integer.toString(VERSION))) {
            throw new BadFileException(
                    file.path(),
                    "it is a rank file of format " + version + ", but this release reads format " + VERSION
                            + "; use a later Shunt");
        }
        return Optional.ofNullable(version).map(unused -> new RankMetadata(file.path(), file.metadata()));
    }

    /** For a new file, with no tensors yet. It keeps what is not Shunt's of its source's metadata. */
    public static RankMetadata create(
            int rank, int ranks, Optional<Architecture> architecture, UserRules rules, Map<String, String> source) {
        RankMetadata metadata = new RankMetadata(Path.of(RankFolder.fileOf(rank)), source);
        metadata.entries.keySet().removeIf(key -> key.startsWith(PREFIX));
        metadata.entries.put(FORMAT, Integer.toString(VERSION));
        metadata.entries.put(RANK, Integer.toString(rank));
        metadata.entries.put(RANKS, Integer.toString(ranks));
        architecture.ifPresent(
                known -> metadata.entries.put(CONFIG, known.json().toString()));
        if (!rules.json().isEmpty()) {
            metadata.entries.put(RULES, rules.json().toString());
        }
        return metadata;
    }

    public Map<String, String> entries() {
        return entries;
    }

    long rank() {
        return JsonFiles.wholeNumber(parse(RANK)).orElseThrow(() -> damaged(RANK));
    }

    long ranks() {
        return JsonFiles.wholeNumber(parse(RANKS)).orElseThrow(() -> damaged(RANKS));
    }

    Optional<Architecture> architecture() {
        if (parse(CONFIG) instanceof ObjectNode config) {
            return Optional.of(new Architecture(config));
        }
        if (entries.containsKey(CONFIG)) {
            throw damaged(CONFIG);
        }
        return Optional.empty();
    }

    UserRules rules() {
        return entries.containsKey(RULES) ? UserRules.of(file, parse(RULES)) : UserRules.NONE;
    }

    public void put(String tensor, Slice slice, Optional<Recipe> blocks) {
        ObjectNode json = JSON.createObjectNode();
        slice.shape().forEach(json.putArray("shape")::add);
        ArrayNode dimensions = json.putArray("ranges");
        for (List<Slice.Range> ranges : slice.ranges()) {
            ArrayNode own = dimensions.addArray();
            ranges.forEach(range -> own.addArray().add(range.start()).add(range.end()));
        }
        blocks.map(BlockFormat::asLaid)
                .ifPresent(format -> json.putArray("blocks").add(format.rows()).add(format.columns()));
        entries.put(TENSOR + tensor, json.toString());
    }

    /** Scales that were made for the rank's own tensor are part of the whole one's only if the blocks line up. */
    public void addScales(String tensor, String scales, Recipe blocks) {
        find(tensor).map(Entry::slice).ifPresent(slice -> {
            put(tensor, slice, Optional.of(blocks));
            if (slice.cutIn(blocks).isEmpty()) {
                put(scales, slice.ofScales(blocks, slice.shape().size()), Optional.empty());
            }
        });
    }

    public void removeScales(String tensor, String scales) {
        find(tensor).ifPresent(entry -> put(tensor, entry.slice, Optional.empty()));
        entries.remove(TENSOR + scales);
    }

    public Optional<Entry> find(String tensor) {
        String key = TENSOR + tensor;
        if (!entries.containsKey(key)) {
            return Optional.empty();
        }
        JsonNode json = parse(key);
        List<Long> shape = numbersOf(key, json.path("shape"));
        JsonNode dimensions = json.path("ranges");
        if (shape.size() > DenseTensor.MAX_DIMENSIONS
                || shape.stream().mapToDouble(length -> Math.max(1, length)).reduce(1, (a, b) -> a * b) > 0x1p40
                || !dimensions.isArray()
                || dimensions.size() != shape.size()
                || dimensions
                                .valueStream()
                                .mapToDouble(own -> Math.max(1, own.size()))
                                .reduce(1, (a, b) -> a * b)
                        > MAX_PIECES) {
            throw damaged(key);
        }
        List<List<Slice.Range>> ranges = IntStream.range(0, shape.size())
                .mapToObj(axis -> dimensions
                        .get(axis)
                        .valueStream()
                        .map(range -> rangeOf(key, range, shape.get(axis)))
                        .toList())
                .toList();
        return Optional.of(new Entry(new Slice(shape, ranges), blocksOf(key, json.path("blocks"))));
    }

    private Slice.Range rangeOf(String key, JsonNode json, long length) {
        List<Long> ends = numbersOf(key, json);
        if (ends.size() != 2 || ends.get(0) > ends.get(1) || ends.get(1) > length) {
            throw damaged(key);
        }
        return new Slice.Range(ends.get(0), ends.get(1));
    }

    private Optional<Recipe> blocksOf(String key, JsonNode json) {
        if (json.isMissingNode()) {
            return Optional.empty();
        }
        List<Long> lengths = numbersOf(key, json);
        if (lengths.size() != 2 || lengths.stream().anyMatch(length -> length < 1 || length > Recipe.WHOLE)) {
            throw damaged(key);
        }
        return Optional.of(Recipe.fp8(lengths.get(0).intValue(), lengths.get(1).intValue()));
    }

    private List<Long> numbersOf(String key, JsonNode list) {
        List<Long> numbers = list.valueStream()
                .map(number -> JsonFiles.wholeNumber(number).orElse(-1))
                .toList();
        if (!list.isArray() || numbers.stream().anyMatch(number -> number < 0)) {
            throw damaged(key);
        }
        return numbers;
    }

    private JsonNode parse(String key) {
        try {
            return JSON.readTree(entries.getOrDefault(key, ""));
        } catch (IOException e) {
            throw new BadFileException(file, "its metadata '" + key + "' " + JsonFiles.describe(e));
        }
    }

    private BadFileException damaged(String key) {
        return new BadFileException(file, "its metadata '" + key + "' is damaged; write the rank files again");
    }
}
