package dev.shunt.checkpoint.internal.reshard;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.JsonNode;
import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.rank.Slice;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.Role;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.Split;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;

/** Places tensors by their roles, for a file with the parallelism of a {@code train} and a {@code generation} side. */
public final class SystemConfig implements Placements {
    private static final Pattern LAYER = Pattern.compile("(?:^|\\.)layers\\.(\\d{1,9})\\.");
    private static final Pattern TYPED_LAYER = Pattern.compile("(?:^|\\.)(?:layers|layer|h|blocks)\\.(\\d{1,9})\\.");

    private final Parallelism train;
    private final Parallelism generation;
    private final Roles roles;
    private final Map<String, Role> roleOf = new HashMap<>();
    private final HeadSplitter splitter;
    private final long layers;
    private final boolean headIsTied;

    /** Goes by names alone, as for a single file. */
    public SystemConfig(Path file, Model model) {
        this(file, file, model, model.roles(Optional.empty(), UserRules.NONE), false);
    }

    /**
     * @param input what the model was read from
     * @param loadsOnOneRank whether the file may leave out the trainer
     */
    public SystemConfig(Path file, Path input, Model model, Roles roles, boolean loadsOnOneRank) {
        JsonNode json = JsonFiles.read(file);
        JsonFiles.warnOfOtherKeys(file, "it", json, List.of(Parallelism.TRAIN, Parallelism.GENERATION));
        train = loadsOnOneRank && JsonFiles.field(json, Parallelism.TRAIN).isMissingNode()
                ? new Parallelism(0, 1, 1, 1, 1)
                : Parallelism.read(file, json, Parallelism.TRAIN, 0);
        generation = Parallelism.read(file, json, Parallelism.GENERATION, train.ranks());
        if (train.ranks() + generation.ranks() > Topology.MAX_RANKS) {
            throw new BadFileException(file, "its two sides have more than " + Topology.MAX_RANKS + " GPUs, the limit");
        }
        this.roles = roles;
        model.tensors().forEach(tensor -> roleOf.put(tensor.name(), roles.of(tensor.name())));
        splitter = new HeadSplitter(input, roles.architecture(), roles.isTyped());
        layers = model.tensors().stream()
                .mapToLong(tensor -> layerOf(tensor).orElse(0) + 1L)
                .max()
                .orElse(1);
        headIsTied = roles.architecture().filter(Architecture::tiesHead).isPresent()
                && roleOf.values().stream().noneMatch(role -> role.kind() == Role.Kind.HEAD);
        roles.refuseUnknown(
                input,
                model.tensors().stream()
                        .filter(this::hasUnknownPlace)
                        .map(ModelTensor::name)
                        .toList(),
                "how to place",
                "give each a \"role\" and a \"split\" with --rules FILE");
    }

    /** The trainer's side does not matter, since it only loads. */
    private boolean hasUnknownPlace(ModelTensor tensor) {
        Role role = roleOf(tensor);
        boolean unknown = role.kind() == Role.Kind.UNKNOWN && !tensor.isStack();
        boolean mayBeOfExperts = tensor.shape().size() > 2 || tensor.name().contains("expert");
        boolean byExpert = role.hasExpertAxis() && generation.expert() > 1;
        return (generation.tensor() > 1 && !byExpert && role.split().isEmpty() && tensor.canBeSplitAlong(0))
                || (generation.expert() > 1 && unknown && mayBeOfExperts)
                || (generation.pipeline() > 1
                        && unknown
                        && role.stage().isEmpty()
                        && layerOf(tensor).isEmpty());
    }

    @Override
    public int sourceRanks() {
        return train.ranks();
    }

    @Override
    public int targetRanks() {
        return generation.ranks();
    }

    @Override
    public MeshPlacement sourceOf(ModelTensor tensor) {
        return placementOf(tensor, train, stageOf(tensor, train));
    }

    @Override
    public MeshPlacement targetOf(ModelTensor tensor) {
        return placementOf(tensor, generation, stageOf(tensor, generation));
    }

    @Override
    public Optional<Slice> sliceOf(ModelTensor tensor, int target) {
        boolean asHead = isTiedHead(tensor) && target / generation.stageRanks() == generation.pipeline() - 1;
        MeshPlacement placement =
                asHead ? placementOf(tensor, generation, generation.pipeline() - 1) : targetOf(tensor);
        Optional<Slice> even = placement
                .sharding()
                .boxOf(generation.firstRank() + target, tensor.lengths())
                .map(Slice::of);
        int dimension = placement.placements().get(1);
        List<Split.Part> parts = roleOf(tensor).split().map(Split::parts).orElse(List.of());
        if (!splitsByTensor(tensor, dimension) || parts.isEmpty()) {
            return even;
        }
        int ranks = generation.tensor();
        return even.map(
                slice -> splitter.rangesOf(tensor.name(), slice.shape().get(dimension), parts, target % ranks, ranks)
                        .map(ranges -> slice.with(dimension, ranges))
                        .orElse(slice));
    }

    @Override
    public String describe(ModelTensor tensor) {
        Role role = roleOf(tensor);
        int dimension = targetOf(tensor).placements().get(1);
        String how = "replicate";
        if (splitsByTensor(tensor, dimension)) {
            List<Split.Part> parts = role.split().orElseThrow().parts();
            how = "split dimension " + dimension + " over " + generation.tensor() + " ranks"
                    + (parts.size() > 1 ? ", in " + parts.size() + " fused parts" : "")
                    + (parts.stream().anyMatch(part -> !part.heads().isEmpty()) ? ", by heads" : "");
        } else if (dimension != MeshPlacement.REPLICATE && generation.expert() > 1 && role.hasExpertAxis()) {
            how = "split by expert over " + generation.expert() + " ranks";
        }
        String stage = ", on stage " + stageOf(tensor, generation) + (isTiedHead(tensor) ? " and the last" : "");
        return how + (generation.pipeline() > 1 ? stage : "") + " ("
                + role.kind().description() + ")";
    }

    private boolean splitsByTensor(ModelTensor tensor, int dimension) {
        return generation.tensor() > 1 && dimension >= (roleOf(tensor).hasExpertAxis() ? 1 : 0);
    }

    private boolean isTiedHead(ModelTensor tensor) {
        return headIsTied && roleOf(tensor).kind() == Role.Kind.EMBEDDING && isOnFirstStage(tensor);
    }

    private MeshPlacement placementOf(ModelTensor tensor, Parallelism side, int stage) {
        Role role = roleOf(tensor);
        Split.Axis axis = role.split().map(Split::axis).orElse(Split.Axis.NONE);
        int dimension =
                switch (axis) {
                    case ROWS -> 0;
                    case COLUMNS -> 1;
                    case NONE -> MeshPlacement.REPLICATE;
                };
        int shards = side.tensor();
        if (role.hasExpertAxis() && side.expert() > 1) {
            dimension = 0;
            shards = side.expert();
        } else if (role.hasExpertAxis()) {
            dimension = side.trains() || axis == Split.Axis.NONE ? MeshPlacement.REPLICATE : dimension + 1;
        }
        return new MeshPlacement(
                        side.firstRank() + stage * side.stageRanks(),
                        List.of(side.stageRanks() / shards, shards),
                        List.of(MeshPlacement.REPLICATE, dimension))
                .fittedTo(tensor);
    }

    private int stageOf(ModelTensor tensor, Parallelism side) {
        return layerOf(tensor)
                .map(layer -> (int) ((long) layer * side.pipeline() / layers))
                .orElse(isOnFirstStage(tensor) ? 0 : side.pipeline() - 1);
    }

    private boolean isOnFirstStage(ModelTensor tensor) {
        Role role = roleOf(tensor);
        return role.stage()
                .map(stage -> stage == Role.Stage.FIRST)
                .orElse(tensor.name().contains("embed_tokens")
                        || (roles.isTyped() && role.kind() == Role.Kind.EMBEDDING));
    }

    private Optional<Integer> layerOf(ModelTensor tensor) {
        return (roles.isTyped() ? TYPED_LAYER : LAYER)
                .matcher(tensor.name())
                .results()
                .findFirst()
                .filter(unused -> roleOf(tensor).stage().isEmpty())
                .map(match -> Integer.parseInt(match.group(1)));
    }

    private Role roleOf(ModelTensor tensor) {
        return requireNonNull(roleOf.get(tensor.name()));
    }
}
