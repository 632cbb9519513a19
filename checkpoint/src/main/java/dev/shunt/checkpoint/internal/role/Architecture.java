package dev.shunt.checkpoint.internal.role;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.io.internal.file.JsonFiles;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;

/** What a {@code config.json} says of a model's structure. That of a multimodal model nests its language model's. */
public record Architecture(ObjectNode json) {
    private static final List<String> NESTED = List.of("text_config", "llm_config", "language_config");

    /** The model's own, and then its language model's. */
    public List<String> types() {
        return Stream.concat(Stream.of(json), nested())
                .map(config -> JsonFiles.field(config, "model_type"))
                .filter(JsonNode::isTextual)
                .map(type -> type.asText().strip().toLowerCase(Locale.ROOT))
                .filter(type -> !type.isEmpty())
                .toList();
    }

    /** The language model's value for a key, if that is a whole number from 1. A number stands for itself. */
    public Optional<Long> size(String key) {
        Stream<JsonNode> configs = Stream.of(
                        nested(), Stream.<JsonNode>of(json), types().stream().map(BuiltInRules::defaultsOf))
                .flatMap(each -> each);
        return Stream.concat(
                        configs.map(config -> JsonFiles.field(config, key)),
                        Stream.of(JsonNodeFactory.instance.textNode(key)))
                .map(value -> JsonFiles.wholeNumber(value).orElse(0))
                .filter(number -> number > 0 && number <= Integer.MAX_VALUE)
                .findFirst();
    }

    /** Whether a model that stores no output head uses its embeddings. transformers does not save that default. */
    public boolean tiesHead() {
        return Stream.concat(Stream.of(json), nested())
                .map(config -> JsonFiles.field(config, "tie_word_embeddings"))
                .filter(value -> !value.isMissingNode())
                .map(JsonNode::asBoolean)
                .reduce(Boolean::logicalOr)
                .orElse(!types().isEmpty());
    }

    private Stream<JsonNode> nested() {
        return NESTED.stream().map(key -> JsonFiles.field(json, key));
    }
}
