package dev.shunt.checkpoint.internal.role;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/** The rules of {@code --rules}, which come before the built-in ones. */
public final class UserRules {
    public static final UserRules NONE = of(Path.of(""), JsonNodeFactory.instance.arrayNode());

    private final List<Rule> rules;
    private final ArrayNode json;

    private UserRules(List<Rule> rules, ArrayNode json) {
        this.rules = rules;
        this.json = json;
    }

    public static UserRules read(Path file) {
        return of(file, JsonFiles.field(JsonFiles.read(file), "rules"));
    }

    /** Of a list that is from {@code file}. */
    public static UserRules of(Path file, JsonNode list) {
        return new UserRules(RuleParser.parse(file, list), (ArrayNode) list);
    }

    public UserRules before(UserRules others) {
        return new UserRules(
                Stream.concat(rules.stream(), others.rules.stream()).toList(),
                json.deepCopy().addAll(others.json));
    }

    public ArrayNode json() {
        return json;
    }

    List<Rule> rules() {
        return rules;
    }
}
