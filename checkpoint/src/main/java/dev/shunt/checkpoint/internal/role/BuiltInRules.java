package dev.shunt.checkpoint.internal.role;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The rules in {@code roles.json}. */
final class BuiltInRules {
    private static final String RESOURCE = "roles.json";
    private static final JsonNode JSON = load();

    private BuiltInRules() {}

    private static JsonNode load() {
        try (InputStream resource = BuiltInRules.class.getResourceAsStream(RESOURCE)) {
            return new ObjectMapper().readTree(resource);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** What a configuration of this type means by leaving a size out. */
    static JsonNode defaultsOf(String type) {
        return JSON.path("defaults").path(type);
    }

    /** @param types the model's own, and that of the language model in it; none if it has no type */
    static List<Rule> of(List<String> types) {
        List<String> groups = new ArrayList<>();
        for (String type : types) {
            JsonNode own = JSON.path("model_types").path(type);
            if (own.isArray()) {
                own.forEach(group -> groups.add(group.asText()));
                groups.add("listed");
            }
        }
        groups.addAll(types.isEmpty() ? List.of("common") : List.of("typed", "common"));
        return groups.stream()
                .distinct()
                .flatMap(group ->
                        RuleParser.parse(Path.of(RESOURCE), JSON.path("groups").path(group)).stream())
                .toList();
    }
}
