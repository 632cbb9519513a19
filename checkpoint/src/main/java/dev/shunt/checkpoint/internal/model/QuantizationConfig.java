package dev.shunt.checkpoint.internal.model;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;

/** What a folder's JSON files say of its quantization, in the words of transformers, compressed-tensors or ModelOpt. */
public final class QuantizationConfig {
    /** ModelOpt's own file. */
    public static final String MODELOPT_FILE = "hf_quant_config.json";

    private static final String KEY = "quantization_config";
    private static final List<String> KEYS = List.of(KEY, "compression_config");
    private static final String METHOD = "quant_method";
    private static final String BLOCK = "weight_block_size";
    private static final String NOT_CONVERTED = "modules_to_not_convert";
    private static final String MODELOPT_EXCLUDED = "exclude_modules";

    private QuantizationConfig() {}

    /**
     * The configuration of a model with FP8 blocks.
     *
     * @param plain the modules that are not quantized
     * @param embeddings those that are
     */
    public static ObjectNode quantized(
            Path file, ObjectNode config, BlockFormat blocks, Collection<String> plain, List<String> embeddings) {
        String activations = "dynamic";
        for (ObjectNode earlier : settingsIn(config)) {
            String method = earlier.path(METHOD).asText("fp8");
            if (!List.of("fp8", "mxfp8").contains(method.toLowerCase(Locale.ROOT))) {
                throw new BadFileException(
                        file,
                        "the model is quantized already, by '" + method + "'; start from its unquantized weights");
            }
            activations = earlier.path("activation_scheme").asText(activations);
        }
        ObjectNode result = dequantized(config);
        boolean mx = blocks.scaleType() == DType.E8M0;
        ObjectNode settings = result.putObject(KEY)
                .put(METHOD, mx ? "mxfp8" : "fp8")
                .put("fmt", "e4m3")
                .put("activation_scheme", activations);
        settings.putArray(BLOCK).add(blocks.rows()).add(blocks.columns());
        if (mx) {
            settings.put("scale_fmt", "ue8m0");
        }
        plain.forEach(settings.putArray(NOT_CONVERTED)::add);
        if (!embeddings.isEmpty()) {
            embeddings.forEach(settings.putArray("modules_to_convert")::add);
        }
        return result;
    }

    /** With no settings left, at any depth. */
    public static ObjectNode dequantized(ObjectNode config) {
        ObjectNode result = config.deepCopy();
        removeSettings(result);
        return result;
    }

    private static void removeSettings(JsonNode json) {
        if (json instanceof ObjectNode object) {
            object.remove(KEYS);
        }
        json.forEach(QuantizationConfig::removeSettings);
    }

    /** Either file, for a model in which just these modules are no longer quantized. */
    public static ObjectNode excluding(ObjectNode json, Collection<String> modules) {
        ObjectNode result = json.deepCopy();
        List<ObjectNode> all = new ArrayList<>(settingsIn(result));
        if (result.path("quantization") instanceof ObjectNode modelOpt && modelOpt.has("quant_algo")) {
            all.add(modelOpt);
        }
        for (ObjectNode settings : all) {
            String usual = settings.has("quant_algo") ? MODELOPT_EXCLUDED : NOT_CONVERTED;
            String key = settings.has("ignore") || settings.has("config_groups") ? "ignore" : usual;
            modules.forEach((settings.path(key) instanceof ArrayNode listed ? listed : settings.putArray(key))::add);
        }
        return result;
    }

    /** Each size of block that it names. */
    static List<Recipe> blocksOf(ObjectNode config) {
        List<Recipe> blocks = new ArrayList<>();
        for (ObjectNode settings : settingsIn(config)) {
            pairOf(settings.path(BLOCK)).ifPresent(blocks::add);
            for (JsonNode group : settings.path("config_groups")) {
                pairOf(group.path("weights").path("block_structure")).ifPresent(blocks::add);
                blocksOf(1, group.path("weights").path("group_size").asInt()).ifPresent(blocks::add);
            }
            if (settings.path(METHOD).asText().equalsIgnoreCase("mxfp8")) {
                blocksOf(1, Recipe.mxfp8().blockColumns()).ifPresent(blocks::add);
            }
        }
        return blocks.stream().distinct().toList();
    }

    /** Of {@code [128, 128]} or {@code "128x128"}. */
    private static Optional<Recipe> pairOf(JsonNode json) {
        List<Integer> lengths = (json.isTextual()
                        ? Stream.of(json.asText().split("x", -1)).<JsonNode>map(JsonNodeFactory.instance::textNode)
                        : json.valueStream())
                .map(JsonNode::asInt)
                .toList();
        return lengths.size() == 2 ? blocksOf(lengths.get(0), lengths.get(1)) : Optional.empty();
    }

    private static Optional<Recipe> blocksOf(int rows, int columns) {
        return rows > 0 && columns > 0 ? Optional.of(Recipe.fp8(rows, columns)) : Optional.empty();
    }

    private static List<ObjectNode> settingsIn(ObjectNode config) {
        return KEYS.stream()
                .flatMap(key -> config.findValues(key).stream())
                .filter(ObjectNode.class::isInstance)
                .map(ObjectNode.class::cast)
                .toList();
    }
}
