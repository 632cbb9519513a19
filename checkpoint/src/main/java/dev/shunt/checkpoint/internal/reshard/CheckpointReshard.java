package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.io.internal.file.AtomicOutput;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.LongConsumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Loads a checkpoint's shards on some ranks, reshards them, and writes a file for each target rank, a batch at a time.
 */
public final class CheckpointReshard implements AutoCloseable {
    private static final long BATCH_BYTES = 256L << 20;
    private static final Pattern RANK_FILES = Pattern.compile("rank-\\d+\\.safetensors");

    private final Checkpoint input;
    private final Placements placements;
    private final List<List<TensorReshard>> batches = new ArrayList<>();
    private final List<SafetensorsHeader> headers = new ArrayList<>();
    private final AtomicOutput destination;

    /** Refuses an output that it could not write. In a folder, what {@code shunt quantize} spares is not quantized. */
    public CheckpointReshard(
            Checkpoint input,
            Model model,
            Placements placements,
            Optional<Recipe> recipe,
            boolean dequantized,
            Path output) {
        this.input = input;
        this.placements = placements;
        List<TensorReshard> reshards = TensorReshard.of(
                model, placements, recipe, dequantized, name -> !input.isFolder() || !WeightNames.isSensitive(name));
        long inBatch = BATCH_BYTES;
        for (TensorReshard reshard : reshards) {
            inBatch += reshard.tensor().bytes();
            if (inBatch >= BATCH_BYTES) {
                batches.add(new ArrayList<>());
                inBatch = reshard.tensor().bytes();
            }
            batches.get(batches.size() - 1).add(reshard);
        }
        Map<String, String> metadata = input.shards().values().iterator().next().metadata();
        for (int rank = placements.sourceRanks(); rank < ranks(); rank++) {
            headers.add(headerOf(reshards, rank, metadata));
        }
        try (Cleanup onFailure = new Cleanup()) {
            input.checkApartFrom(output);
            Set<String> written = IntStream.range(0, placements.targetRanks())
                    .mapToObj(CheckpointReshard::fileOf)
                    .collect(Collectors.toSet());
            destination = onFailure.add(
                    AtomicOutput.ofFolder(output, written, Set.of(), RANK_FILES.asMatchPredicate()),
                    AtomicOutput::close);
            destination.checkRoom(bytesToWrite());
            onFailure.transfer();
        } catch (IOException e) {
            throw new BadFileException(output, "cannot write it", e);
        }
    }

    private static String fileOf(int target) {
        return "rank-" + target + ".safetensors";
    }

    private SafetensorsHeader headerOf(List<TensorReshard> reshards, int rank, Map<String, String> metadata) {
        List<StoredTensor> tensors = reshards.stream()
                .flatMap(reshard -> RankBatch.resultsOf(reshard, rank).stream())
                .toList();
        SafetensorsHeader header = SafetensorsHeader.layOut(tensors, metadata);
        if (header.tensors().size() < tensors.size()) {
            throw new BadFileException(
                    input.path(),
                    "a float tensor's name with " + WeightNames.SCALES_SUFFIX + " is taken, so its scales have none");
        }
        return header;
    }

    public int ranks() {
        return placements.sourceRanks() + placements.targetRanks();
    }

    /** What {@code progress} will add up to. */
    public long bytesToRead() {
        return batches.stream().mapToLong(CheckpointReshard::bytesOf).sum();
    }

    public long bytesToWrite() {
        return headers.stream()
                .flatMap(header -> header.tensors().values().stream())
                .mapToLong(StoredTensor::bytes)
                .sum();
    }

    /** About the most that all ranks hold together. */
    public long amaxBytes() {
        return batches.stream()
                .mapToLong(batch -> batch.stream()
                        .mapToLong(reshard -> reshard.tensor().bytes()
                                * (reshard.source().replicas()
                                        + reshard.target().replicas()))
                        .sum())
                .max()
                .orElse(0);
    }

    /** Collective. */
    public void runRank(Communicator communicator, LongConsumer progress) {
        int target = communicator.rank() - placements.sourceRanks();

        ReshardConfig config = ReshardConfig.defaults().withBuckets(4, 4 << 20);
        try (Resharder resharder = Resharder.create(communicator, config);
                Stream stream = communicator.device().newStream();
                SafetensorsOutput file = target < 0
                        ? null
                        : new SafetensorsOutput(destination.create(fileOf(target)), headers.get(target))) {
            for (List<TensorReshard> reshards : batches) {
                try (RankBatch batch = new RankBatch(communicator.device(), stream, new ShardLoader(input))) {
                    ReshardPlan.Builder builder = resharder.plan();
                    reshards.forEach(reshard -> batch.add(reshard, communicator.rank(), builder));
                    try (ReshardPlan plan = builder.build()) {
                        plan.run(stream);
                        stream.synchronize();
                        resharder.checkErrors();
                    }
                    if (file != null) {
                        batch.write(file);
                    }
                }
                progress.accept(target == 0 ? bytesOf(reshards) : 0);
            }
            if (file != null) {
                file.flush();
            }
        } catch (IOException e) {
            throw destination.failure(e);
        }
    }

    /** Once every rank has run. */
    public void publish() {
        try {
            destination.publish();
        } catch (IOException e) {
            throw destination.failure(e);
        }
    }

    private static long bytesOf(List<TensorReshard> reshards) {
        return reshards.stream().mapToLong(reshard -> reshard.tensor().bytes()).sum();
    }

    @Override
    public void close() {
        destination.close();
    }
}
