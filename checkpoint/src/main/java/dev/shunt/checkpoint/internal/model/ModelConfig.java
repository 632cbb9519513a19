package dev.shunt.checkpoint.internal.model;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;

/** The {@code quantization_config} of a model's {@code config.json}, as transformers reads it for block FP8. */
public final class ModelConfig {
    private static final String KEY = "quantization_config";
    private static final String METHOD = "quant_method";
    private static final String BLOCK = "weight_block_size";
    private static final String HEAD = "lm_head";

    private ModelConfig() {}

    public static ObjectNode quantized(
            Path file, ObjectNode config, Recipe recipe, List<String> chosen, List<String> spared) {
        String earlier = config.path(KEY).path(METHOD).asText("fp8");
        if (!List.of("fp8", "mxfp8").contains(earlier.toLowerCase(Locale.ROOT))) {
            throw new BadFileException(
                    file, "the model is quantized already, by '" + earlier + "'; start from its unquantized weights");
        }
        ObjectNode result = config.deepCopy();
        boolean mx = recipe.scaleType() == DType.E8M0;
        ObjectNode settings = result.putObject(KEY)
                .put(METHOD, mx ? "mxfp8" : "fp8")
                .put("fmt", "e4m3")
                .put(
                        "activation_scheme",
                        config.path(KEY).path("activation_scheme").asText("dynamic"));
        BlockFormat blocks = BlockFormat.asLaid(recipe);
        settings.putArray(BLOCK).add(blocks.rows()).add(blocks.columns());
        if (mx) {
            settings.put("scale_fmt", "ue8m0");
        }

        // A head that is tied to the embeddings has no tensor, but must be named all the same.
        Set<String> plain =
                new TreeSet<>(spared.stream().map(WeightNames::moduleOf).toList());
        if (chosen.stream().noneMatch(name -> WeightNames.moduleOf(name).endsWith(HEAD))) {
            plain.add(HEAD);
        }
        plain.forEach(settings.putArray("modules_to_not_convert")::add);
        List<String> embeddings = chosen.stream()
                .filter(WeightNames::isEmbedding)
                .map(WeightNames::moduleOf)
                .toList();
        if (!embeddings.isEmpty()) {
            embeddings.forEach(settings.putArray("modules_to_convert")::add);
        }
        return result;
    }

    public static ObjectNode dequantized(ObjectNode config) {
        return config.deepCopy().without(KEY);
    }

    public static Optional<Recipe> blocksOf(ObjectNode config) {
        JsonNode block = config.path(KEY).path(BLOCK);
        int rows = block.path(0).asInt();
        int columns = block.path(1).asInt();
        return block.size() == 2 && rows > 0 && columns > 0 ? Optional.of(Recipe.fp8(rows, columns)) : Optional.empty();
    }
}
