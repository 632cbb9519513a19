package dev.shunt.checkpoint.internal.model;

import static java.util.Objects.requireNonNull;

import dev.shunt.checkpoint.internal.role.Role;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.Split;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.lang.System.Logger.Level;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Which of a model's float tensors are quantized, and why. Making one refuses a tensor of unknown role. */
public final class Fp8Selection {
    private static final System.Logger LOG = System.getLogger("dev.shunt");
    private static final String HEAD = "lm_head";

    private final Path model;
    private final Filter filter;
    private final Map<String, Role> roleOf = new LinkedHashMap<>();
    private final Set<String> raggedModules = new HashSet<>();
    private final Map<String, Decision> decisions = new LinkedHashMap<>();

    /**
     * A search of tensors' names.
     *
     * @param include if there are any, only these; and even if they would be spared
     * @param exclude never these
     */
    public record Filter(List<Pattern> include, List<Pattern> exclude) {
        public static final Filter NONE = new Filter(List.of(), List.of());
    }

    public record Decision(boolean quantized, String reason) {}

    private Fp8Selection(Path model, Filter filter) {
        this.model = model;
        this.filter = filter;
    }

    /**
     * For a checkpoint that transformers is to load.
     *
     * @param candidates the shapes of the float tensors of two or more dimensions, by name
     */
    public static Fp8Selection forCheckpoint(
            Path model, Roles roles, Map<String, List<Long>> candidates, Recipe recipe, Filter filter) {
        Fp8Selection selection = new Fp8Selection(model, filter);
        candidates.forEach((name, shape) -> {
            Role role = roles.of(name);
            selection.roleOf.put(name, role);
            boolean joinedByRows = role.split()
                    .filter(split -> split.axis() == Split.Axis.COLUMNS)
                    .isEmpty();
            if (joinedByRows
                    && isRagged(
                            shape.get(shape.size() - 2),
                            BlockFormat.asLaid(recipe).rows())) {
                role.fusedInto().ifPresent(selection.raggedModules::add);
            }
        });
        return selection.decideAll(
                roles, "copy them with --exclude, quantize them with --include, or give their roles with --rules FILE");
    }

    /** For the shards of an engine, which takes its experts as one tensor. */
    public static Fp8Selection forRankFiles(Path model, Roles roles, List<String> candidates) {
        Fp8Selection selection = new Fp8Selection(model, Filter.NONE);
        for (String name : candidates) {
            Role role = roles.of(name);
            selection.roleOf.put(name, role.hasExpertAxis() ? role.unspared() : role);
        }
        return selection.decideAll(roles, "give their roles with --rules FILE");
    }

    private Fp8Selection decideAll(Roles roles, String wayOut) {
        List<String> unknown = new ArrayList<>();
        roleOf.forEach((name, role) ->
                decide(name, role).ifPresentOrElse(decision -> decisions.put(name, decision), () -> unknown.add(name)));
        roles.refuseUnknown(model, unknown, "whether to quantize", wayOut);
        return this;
    }

    /** Whether the last of several blocks is short. */
    public static boolean isRagged(long length, int block) {
        return length > block && length % block != 0;
    }

    private Optional<Decision> decide(String name, Role role) {
        if (matches(filter.exclude, name)) {
            return Optional.of(new Decision(false, "--exclude names it"));
        }
        boolean included = matches(filter.include, name);
        if (!included && !filter.include.isEmpty()) {
            return Optional.of(new Decision(false, "--include does not name it"));
        }
        String description = role.kind().description();
        return switch (role.kind()) {
            case OTHER, BIAS, SCALES -> Optional.of(new Decision(false, description));
            case UNKNOWN ->
                Optional.of(new Decision(true, "--include names it")).filter(unused -> included);
            case EMBEDDING, HEAD, ROUTER ->
                Optional.of(new Decision(included, included ? "--include names it" : description));
            case LINEAR, UNTYPED ->
                Optional.of(reasonToSpare(role)
                        .map(reason -> new Decision(included, included ? "--include names it" : reason))
                        .orElse(new Decision(true, description)));
        };
    }

    private Optional<String> reasonToSpare(Role role) {
        return role.spare().or(() -> role.fusedInto()
                .filter(raggedModules::contains)
                .map(module -> "loaders join the rows of " + module + ", which are not whole blocks"));
    }

    private static boolean matches(List<Pattern> patterns, String name) {
        return patterns.stream().anyMatch(pattern -> pattern.matcher(name).find());
    }

    /** Nothing if it was no candidate. */
    public Optional<Decision> of(String name) {
        return Optional.ofNullable(decisions.get(name));
    }

    public boolean quantizes(String name) {
        return of(name).filter(Decision::quantized).isPresent();
    }

    /** Of the first tensor that {@code --include} names in vain, and of the first that it names at a risk. */
    public void warnOfIncluded() {
        List<String> included = roleOf.keySet().stream()
                .filter(name -> matches(filter.include, name) && !matches(filter.exclude, name))
                .toList();
        included.stream()
                .filter(name -> !quantizes(name))
                .findFirst()
                .ifPresent(name -> warn("--include names tensors that are no linear layer's weight, such as '" + name
                        + "', and those are copied; --rules FILE can say otherwise"));
        included.stream()
                .filter(this::quantizes)
                .flatMap(name -> reasonToSpare(requireNonNull(roleOf.get(name))).stream()
                        .map(reason -> "--include has '" + name + "' quantized, though " + reason))
                .findFirst()
                .ifPresent(Fp8Selection::warn);
    }

    private static void warn(String message) {
        LOG.log(Level.WARNING, BadFileException.printable(message));
    }

    /** The modules that are not quantized, as loaders name them. Refuses one of experts that only partly is. */
    public Set<String> plainModules() {
        Map<String, String> quantized = new HashMap<>();
        roleOf.keySet().stream().filter(this::quantizes).forEach(name -> quantized.putIfAbsent(moduleOf(name), name));
        Set<String> plain = new TreeSet<>();
        roleOf.forEach((name, role) -> {
            if (quantizes(name) || role.kind() == Role.Kind.BIAS || role.kind() == Role.Kind.SCALES) {
                return;
            }
            String other = quantized.get(moduleOf(name));
            if (other == null) {
                plain.add(moduleOf(name));
            } else if (role.kind().isMatrix()) {
                throw new BadFileException(
                        model,
                        "loaders hold a layer's experts in one type, but '" + other + "' would be quantized and '"
                                + name + "' not; have --include and --exclude treat them alike");
            }
        });
        // A head that is tied to the embeddings has no tensor, but must be named all the same.
        if (quantized.keySet().stream().noneMatch(module -> module.endsWith(HEAD))) {
            plain.add(HEAD);
        }
        // transformers takes each name as a pattern for the start of a module's.
        TreeSet<String> sorted = new TreeSet<>(quantized.keySet());
        return plain.stream()
                .map(module -> Objects.toString(sorted.ceiling(module), "").startsWith(module) ? module + "$" : module)
                .collect(Collectors.toCollection(TreeSet::new));
    }

    public List<String> quantizedEmbeddings() {
        return roleOf.entrySet().stream()
                .filter(tensor -> tensor.getValue().kind() == Role.Kind.EMBEDDING && quantizes(tensor.getKey()))
                .map(tensor -> moduleOf(tensor.getKey()))
                .toList();
    }

    private String moduleOf(String name) {
        return WeightNames.moduleOf(name, requireNonNull(roleOf.get(name)));
    }
}
