package dev.shunt.checkpoint.internal.role;

import com.fasterxml.jackson.databind.JsonNode;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Reads a list of rules, and refuses one that makes no sense. */
final class RuleParser {
    static final Pattern GROUP = Pattern.compile("\\$(\\d)");

    private static final int MAX_RULES = 10_000;
    private static final int MAX_PARTS = 16;
    private static final List<String> KEYS =
            List.of("match", "role", "spare", "expert_axis", "split", "parts", "transposed", "stage", "fused_into");
    private static final List<Role.Kind> KINDS =
            List.of(Role.Kind.LINEAR, Role.Kind.EMBEDDING, Role.Kind.HEAD, Role.Kind.ROUTER, Role.Kind.OTHER);

    private final Path file;
    private final String subject;
    private final JsonNode json;

    private RuleParser(Path file, int index, JsonNode json) {
        this.file = file;
        subject = "rule " + (index + 1);
        this.json = json;
    }

    static List<Rule> parse(Path file, JsonNode list) {
        if (!list.isArray() || list.size() > MAX_RULES) {
            throw new BadFileException(
                    file,
                    "it needs \"rules\": [{\"match\": REGEX, \"role\": ..., \"split\": ...}, ...], with at most "
                            + MAX_RULES + " of them");
        }
        return IntStream.range(0, list.size())
                .mapToObj(index -> new RuleParser(file, index, list.get(index)).rule())
                .toList();
    }

    private Rule rule() {
        JsonFiles.warnOfOtherKeys(file, subject, json, KEYS);
        Pattern match = pattern();
        Rule rule = new Rule(
                match,
                choice("role", KINDS),
                text(json, "spare"),
                flag("expert_axis"),
                choice("split", List.of(Split.Axis.values())).map(axis -> new Split(axis, parts(), flag("transposed"))),
                choice("stage", List.of(Role.Stage.values())),
                text(json, "fused_into"));
        checkNeeds("role", "spare", "expert_axis");
        checkNeeds("split", "parts", "transposed");
        if (Stream.of(rule.kind(), rule.split(), rule.stage(), rule.fusedInto()).allMatch(Optional::isEmpty)) {
            throw refusal("says nothing; give it a \"role\", a \"split\" or a \"stage\"");
        }
        if (GROUP.matcher(rule.fusedInto().orElse(""))
                .results()
                .anyMatch(group ->
                        Integer.parseInt(group.group(1)) > match.matcher("").groupCount())) {
            throw refusal("has a \"fused_into\" that names a group which its \"match\" lacks");
        }
        return rule;
    }

    private Pattern pattern() {
        try {
            return Pattern.compile(
                    text(json, "match").orElseThrow(() -> refusal("needs a \"match\", a regular expression")));
        } catch (PatternSyntaxException e) {
            throw refusal("has a \"match\" that is not a regular expression: " + e.getDescription());
        }
    }

    private List<Split.Part> parts() {
        JsonNode parts = JsonFiles.field(json, "parts");
        if (!parts.isMissingNode() && (!parts.isArray() || parts.size() > MAX_PARTS)) {
            throw refusal("must have a list of at most " + MAX_PARTS + " as its \"parts\"");
        }
        List<Split.Part> parsed = parts.valueStream().map(this::partOf).toList();
        if (parsed.contains(Split.Part.EQUAL) && !parsed.stream().allMatch(Split.Part.EQUAL::equals)) {
            throw refusal("mixes \"equal\" parts with heads, which leaves their sizes open");
        }
        return parsed;
    }

    private Split.Part partOf(JsonNode part) {
        JsonFiles.warnOfOtherKeys(file, "a part of " + subject, part, List.of("heads", "head_size"));
        return switch (part.asText().strip().toLowerCase(Locale.ROOT)) {
            case "equal" -> Split.Part.EQUAL;
            case "query_heads" -> Split.Part.QUERY_HEADS;
            case "kv_heads" -> Split.Part.KV_HEADS;
            default -> new Split.Part(List.of(headsOf(part)), text(part, "head_size"), false);
        };
    }

    private String headsOf(JsonNode part) {
        String forms = "\"equal\", \"query_heads\", \"kv_heads\" or {\"heads\": KEY}";
        return text(part, "heads").orElseThrow(() -> refusal("has the part " + part + ", but one is " + forms));
    }

    private void checkNeeds(String needed, String... keys) {
        for (String key : keys) {
            if (!JsonFiles.field(json, key).isMissingNode()
                    && text(json, needed).isEmpty()) {
                throw refusal("has \"" + key + "\", which needs \"" + needed + "\" beside it");
            }
        }
    }

    private boolean flag(String key) {
        return choice(key, List.of(true, false)).orElse(false);
    }

    private <T> Optional<T> choice(String key, List<T> choices) {
        return text(json, key).map(word -> choices.stream()
                .filter(choice -> choice.toString().equalsIgnoreCase(word.strip()))
                .findFirst()
                .orElseThrow(() -> refusal("has the " + key + " '" + word + "', but needs one of "
                        + choices.toString().toLowerCase(Locale.ROOT))));
    }

    private Optional<String> text(JsonNode object, String key) {
        JsonNode value = JsonFiles.field(object, key);
        if (value.isContainerNode()) {
            throw refusal("must have a single value as its \"" + key + "\", but has " + value);
        }
        return value.isMissingNode() || value.isNull() ? Optional.empty() : Optional.of(value.asText());
    }

    private BadFileException refusal(String problem) {
        return new BadFileException(file, subject + " " + problem);
    }
}
