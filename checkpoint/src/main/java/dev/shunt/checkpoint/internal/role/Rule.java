package dev.shunt.checkpoint.internal.role;

import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What is known of the tensors with a match in their names. It may leave any of it to later rules. */
record Rule(
        Pattern match,
        Optional<Role.Kind> kind,
        Optional<String> spare,
        boolean hasExpertAxis,
        Optional<Split> split,
        Optional<Role.Stage> stage,
        Optional<String> fusedInto) {
    boolean matches(String name) {
        return match.matcher(name).find();
    }

    /** With the groups of the match put in. */
    Optional<String> moduleOf(String name) {
        return fusedInto.flatMap(
                template -> match.matcher(name).results().findFirst().map(found -> RuleParser.GROUP
                        .matcher(template)
                        .replaceAll(group -> Matcher.quoteReplacement(
                                Objects.toString(found.group(Integer.parseInt(group.group(1))), "")))));
    }
}
