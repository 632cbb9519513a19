package dev.shunt.checkpoint.internal.reshard;

import com.fasterxml.jackson.databind.JsonNode;
import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.ToIntFunction;
import java.util.regex.Pattern;

/** A trainer's and a server's parallelism, from a file with a {@code train} and a {@code generation} side. */
public final class SystemConfig implements Placements {
    private static final Pattern LAYER = Pattern.compile("(?:^|\\.)layers\\.(\\d{1,9})\\.");
    private static final Pattern EXPERTS = Pattern.compile("(^|\\.)experts\\.");
    private static final Pattern BY_ROWS = Pattern.compile(
            "(^|\\.)((q|k|v|gate|up|q_a|q_b|kv_b)_proj|kv_a_proj_with_mqa|embed_tokens|lm_head)\\.weight$");
    private static final Pattern BY_COLUMNS = Pattern.compile("(^|\\.)(o|down)_proj\\.weight$");

    private final Side train;
    private final Side generation;
    private final long layers;

    private record Side(int firstRank, int ranks, int tensor, int expert, int pipeline, boolean trains) {}

    public SystemConfig(Path file, Model model) {
        JsonNode json = JsonFiles.read(file);
        train = sideOf(file, json, "train", 0);
        generation = sideOf(file, json, "generation", train.ranks);
        layers = model.tensors().stream()
                .mapToLong(tensor -> layerOf(tensor).orElse(0) + 1L)
                .max()
                .orElse(1);
        if (train.ranks + generation.ranks > Topology.MAX_RANKS) {
            throw new BadFileException(file, "its two sides have more than " + Topology.MAX_RANKS + " GPUs, the limit");
        }
    }

    private static Side sideOf(Path file, JsonNode root, String name, int firstRank) {
        JsonNode json = JsonFiles.field(root, name);
        if (JsonFiles.field(json, "num_gpus").isMissingNode()) {
            throw new BadFileException(
                    file,
                    "it needs \"" + name
                            + "\": {\"num_gpus\": N}, with tp_size, ep_size and pp_size where they are not 1");
        }
        ToIntFunction<String> size = key -> {
            JsonNode value = JsonFiles.field(json, key);
            long number =
                    value.isMissingNode() ? 1 : JsonFiles.wholeNumber(value).orElse(0);
            if (number < 1 || number > Topology.MAX_RANKS) {
                throw new BadFileException(
                        file,
                        name + "." + key + " must be a whole number from 1 to " + Topology.MAX_RANKS + ", but is "
                                + value);
            }
            return (int) number;
        };
        Side side = new Side(
                firstRank,
                size.applyAsInt("num_gpus"),
                size.applyAsInt("tp_size"),
                size.applyAsInt("ep_size"),
                size.applyAsInt("pp_size"),
                firstRank == 0);
        if (side.ranks % (side.pipeline * side.tensor) != 0 || side.ranks % (side.pipeline * side.expert) != 0) {
            throw new BadFileException(
                    file,
                    name + ".num_gpus must be a multiple of pp_size times tp_size, and times ep_size, but those are "
                            + side.ranks + ", " + side.pipeline + ", " + side.tensor + " and " + side.expert);
        }
        return side;
    }

    @Override
    public int sourceRanks() {
        return train.ranks;
    }

    @Override
    public int targetRanks() {
        return generation.ranks;
    }

    @Override
    public MeshPlacement sourceOf(ModelTensor tensor) {
        return placementOf(tensor, train);
    }

    @Override
    public MeshPlacement targetOf(ModelTensor tensor) {
        return placementOf(tensor, generation);
    }

    private MeshPlacement placementOf(ModelTensor tensor, Side side) {
        String name = tensor.name();
        int dimension =
                BY_ROWS.matcher(name).find() ? 0 : BY_COLUMNS.matcher(name).find() ? 1 : MeshPlacement.REPLICATE;
        int shards = side.tensor;
        if (EXPERTS.matcher(name).find()) {
            if (side.expert > 1) {
                dimension = 0;
                shards = side.expert;
            } else {
                dimension =
                        side.trains || dimension == MeshPlacement.REPLICATE ? MeshPlacement.REPLICATE : dimension + 1;
            }
        }
        int stageRanks = side.ranks / side.pipeline;
        int stage = layerOf(tensor)
                .map(layer -> (int) ((long) layer * side.pipeline / layers))
                .orElse(name.contains("embed_tokens") ? 0 : side.pipeline - 1);
        return new MeshPlacement(
                        side.firstRank + stage * stageRanks,
                        List.of(stageRanks / shards, shards),
                        List.of(MeshPlacement.REPLICATE, dimension))
                .fittedTo(tensor);
    }

    private static Optional<Integer> layerOf(ModelTensor tensor) {
        return LAYER.matcher(tensor.name()).results().findFirst().map(match -> Integer.parseInt(match.group(1)));
    }
}
