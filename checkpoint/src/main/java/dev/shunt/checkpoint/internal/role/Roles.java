package dev.shunt.checkpoint.internal.role;

import static java.util.Objects.requireNonNull;

import dev.shunt.io.internal.file.BadFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The roles of one model's tensors. Each thing that a role says comes from the first rule that says it. */
public final class Roles {
    private static final Pattern EXPERTS = Pattern.compile("(^|\\.)experts\\.");
    private static final Pattern ONE_EXPERT = Pattern.compile("(^|\\.)experts\\.\\d+\\.");
    private static final Pattern COMPANION = Pattern.compile("(.*?)(\\.weight)?[._](bias|scale|scale_inv)");
    private static final int NAMED_IN_AN_ERROR = 12;

    private final Optional<Architecture> architecture;
    private final boolean typed;
    private final List<Rule> rules = new ArrayList<>();
    private final Map<String, Integer> dimensions;

    /**
     * @param architecture of a folder, even if that has no configuration
     * @param dimensions how many each tensor has, by name
     */
    public Roles(Optional<Architecture> architecture, UserRules userRules, Map<String, Integer> dimensions) {
        this.architecture = architecture;
        this.dimensions = dimensions;
        typed = architecture.filter(known -> !known.types().isEmpty()).isPresent();
        rules.addAll(userRules.rules());
        architecture.ifPresent(known -> rules.addAll(BuiltInRules.of(known.types())));
    }

    public Optional<Architecture> architecture() {
        return architecture;
    }

    public boolean isTyped() {
        return typed;
    }

    public static boolean isOfExperts(String name) {
        return EXPERTS.matcher(name).find();
    }

    public Role of(String name) {
        List<Rule> matching = rules.stream().filter(rule -> rule.matches(name)).toList();
        Matcher companion = COMPANION.matcher(name);
        Optional<String> weight = companion.matches()
                ? Stream.of(companion.group(1) + ".weight", companion.group(1))
                        .filter(dimensions::containsKey)
                        .findFirst()
                : Optional.empty();
        // A bias or a scale follows its weight, unless a rule singles it out.
        return weight.filter(own -> matching.stream().allMatch(rule -> rule.matches(own)))
                .filter(own -> typed || rules.stream().anyMatch(rule -> rule.matches(own)))
                .map(this::of)
                .map(role -> name.endsWith("bias")
                        ? role.ofCompanion(Role.Kind.BIAS, role.split().map(Split::ofBias))
                        : role.ofCompanion(Role.Kind.SCALES, role.split().map(unused -> Split.NONE)))
                .orElseGet(() -> byRules(name, matching));
    }

    private Role byRules(String name, List<Rule> matching) {
        boolean stacked = isOfExperts(name) && !ONE_EXPERT.matcher(name).find();
        int own = requireNonNull(dimensions.get(name));
        Optional<Rule> describing = matching.stream()
                .filter(rule -> rule.kind()
                        .filter(kind -> !kind.isMatrix() || own == (stacked || rule.hasExpertAxis() ? 3 : 2))
                        .isPresent())
                .findFirst();
        Role.Kind kind = describing.flatMap(Rule::kind).orElseGet(() -> kindWithNoRule(name));
        Optional<Split> split = first(matching, Rule::split);
        return new Role(
                kind,
                describing.flatMap(Rule::spare),
                stacked || describing.filter(Rule::hasExpertAxis).isPresent(),
                typed ? split : split.or(() -> Optional.of(UsualNames.splitOf(name))),
                first(matching, Rule::stage),
                first(matching, rule -> rule.moduleOf(name)));
    }

    private Role.Kind kindWithNoRule(String name) {
        if (typed) {
            return Role.Kind.UNKNOWN;
        }
        return architecture.isPresent() ? UsualNames.kindOf(name) : Role.Kind.UNTYPED;
    }

    private static <T> Optional<T> first(List<Rule> rules, Function<Rule, Optional<T>> field) {
        return rules.stream().map(field).flatMap(Optional::stream).findFirst();
    }

    /**
     * Refuses a model if there are any such tensors.
     *
     * @param question as in "how to split"
     */
    public void refuseUnknown(Path model, List<String> names, String question, String wayOut) {
        if (names.isEmpty()) {
            return;
        }
        Map<String, String> oneOfEachKind = new TreeMap<>();
        names.forEach(name -> oneOfEachKind.putIfAbsent(name.replaceAll("\\.\\d+\\.", "."), name));
        List<String> named =
                oneOfEachKind.values().stream().limit(NAMED_IN_AN_ERROR).toList();
        throw new BadFileException(
                model,
                "no rule for model_type '" + architecture.orElseThrow().types().get(0) + "' says " + question + " '"
                        + String.join("', '", named) + "'"
                        + (names.size() > named.size() ? " and " + (names.size() - named.size()) + " more" : "") + "; "
                        + wayOut);
    }
}
