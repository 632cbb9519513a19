package dev.shunt.checkpoint.internal.convert;

import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.rank.RankMetadata;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** How one checkpoint is to become another. Making one refuses whatever would stop it midway. */
public final class Conversion {
    private final Checkpoint input;
    private final List<TensorTask> tasks;
    private final Map<String, ObjectNode> rewritten;
    private final Set<String> dropped;

    /**
     * @param rewritten the JSON files that change, by name
     * @param dropped the files that are left out
     */
    Conversion(Checkpoint input, List<TensorTask> tasks, Map<String, ObjectNode> rewritten, Set<String> dropped) {
        this.input = input;
        this.tasks = tasks;
        this.rewritten = rewritten;
        this.dropped = dropped;
        for (TensorTask task : tasks) {
            if (task instanceof TensorTask.Recode recode && recode.pieces().blockElements() > Pieces.MAX_BLOCK) {
                throw new BadFileException(
                        input.path(),
                        "a block has at most " + Pieces.MAX_BLOCK + " elements, but those of tensor '" + task.name()
                                + "' have " + recode.pieces().blockElements() + "; use a smaller --block");
            }
        }
    }

    /** A line for each tensor, and for each other file that changes. */
    public Stream<String> describe() {
        return Stream.of(
                        tasks.stream()
                                .map(task -> task.name() + " " + task.source().tensor() + ": " + task.describe()),
                        rewritten.keySet().stream().map(file -> file + ": rewrite"),
                        dropped.stream().map(file -> file + ": leave out"))
                .flatMap(lines -> lines);
    }

    Checkpoint input() {
        return input;
    }

    List<TensorTask> tasks() {
        return tasks;
    }

    Map<String, ObjectNode> rewritten() {
        return rewritten;
    }

    /** Apart from the shards and their index. */
    List<String> copied() {
        return Stream.concat(input.otherFiles().stream(), input.config().map(json -> Checkpoint.CONFIG).stream())
                .filter(file -> !rewritten.containsKey(file) && !dropped.contains(file))
                .toList();
    }

    /** That of a shard, with a rank file's record of its tensors brought up to date. */
    static Map<String, String> metadataOf(SafetensorsFile shard, List<TensorTask> own) {
        Optional<RankMetadata> recorded = RankMetadata.of(shard);
        recorded.ifPresent(metadata -> own.forEach(task -> {
            if (task instanceof TensorTask.Quantize quantize) {
                metadata.addScales(task.name(), quantize.scalesName(), quantize.recipe());
            } else if (task instanceof TensorTask.Dequantize dequantize) {
                metadata.removeScales(task.name(), dequantize.scales().tensor().name());
            }
        }));
        return recorded.map(RankMetadata::entries).orElse(shard.metadata());
    }
}
