package dev.shunt.checkpoint.internal.reshard;

import com.fasterxml.jackson.databind.JsonNode;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.nio.file.Path;
import java.util.List;
import java.util.function.ToIntFunction;

/** One side of a system file: consecutive ranks, and how many ways they split tensors, experts and layers. */
record Parallelism(int firstRank, int ranks, int tensor, int expert, int pipeline) {
    static final String TRAIN = "train";
    static final String GENERATION = "generation";

    // The last three only say what the ranks that are left over do.
    private static final List<String> KEYS =
            List.of("num_gpus", "tp_size", "ep_size", "pp_size", "dp_size", "cp_size", "fsdp_size");

    static Parallelism read(Path file, JsonNode root, String name, int firstRank) {
        JsonNode json = JsonFiles.field(root, name);
        JsonFiles.warnOfOtherKeys(file, name, json, KEYS);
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
        Parallelism side = new Parallelism(
                firstRank,
                size.applyAsInt("num_gpus"),
                size.applyAsInt("tp_size"),
                size.applyAsInt("ep_size"),
                size.applyAsInt("pp_size"));
        if (side.ranks % (side.pipeline * side.tensor) != 0 || side.ranks % (side.pipeline * side.expert) != 0) {
            throw new BadFileException(
                    file,
                    name + ".num_gpus must be a multiple of pp_size times tp_size, and times ep_size, but those are "
                            + side.ranks + ", " + side.pipeline + ", " + side.tensor + " and " + side.expert);
        }
        return side;
    }

    boolean trains() {
        return firstRank == 0;
    }

    int stageRanks() {
        return ranks / pipeline;
    }
}
