package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.StoredModel;
import dev.shunt.checkpoint.internal.rank.RankFolder;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.io.internal.file.AtomicOutput;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.LongConsumer;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Loads a checkpoint's shards on some ranks, reshards them, and writes a file for each target rank, a batch at a time.
 */
public final class CheckpointReshard implements AutoCloseable {
    private static final long BATCH_BYTES = 256L << 20;

    private final StoredModel input;
    private final Placements placements;
    private final List<List<TensorTransfer>> batches = new ArrayList<>();
    private final List<SafetensorsHeader> headers;
    private final AtomicOutput destination;

    /** Refuses an output that it could not write. */
    public CheckpointReshard(RankFiles files, Path output) {
        input = files.input();
        placements = files.placements();
        headers = files.headers();
        long inBatch = BATCH_BYTES;
        for (TensorTransfer transfer : files.transfers()) {
            inBatch += transfer.tensor().bytes();
            if (inBatch >= BATCH_BYTES) {
                batches.add(new ArrayList<>());
                inBatch = transfer.tensor().bytes();
            }
            batches.get(batches.size() - 1).add(transfer);
        }
        try (Cleanup onFailure = new Cleanup()) {
            input.checkApartFrom(output);
            Set<String> written = IntStream.range(0, placements.targetRanks())
                    .mapToObj(RankFolder::fileOf)
                    .collect(Collectors.toSet());
            destination = onFailure.add(
                    AtomicOutput.ofFolder(output, written, Set.of(), RankFolder.FILES.asMatchPredicate()),
                    AtomicOutput::close);
            destination.checkRoom(bytesToWrite());
            onFailure.transfer();
        } catch (IOException e) {
            throw new BadFileException(output, "cannot write it", e);
        }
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
    public long peakBytes() {
        return batches.stream()
                .mapToLong(batch -> batch.stream().mapToLong(this::heldBytesOf).sum())
                .max()
                .orElse(0);
    }

    private long heldBytesOf(TensorTransfer transfer) {
        long atTargets = headers.stream()
                .map(header -> header.tensors().get(transfer.tensor().name()))
                .filter(Objects::nonNull)
                .mapToLong(StoredTensor::bytes)
                .sum();
        return transfer.tensor().bytes() * transfer.source().replicas() + atTargets;
    }

    /** Collective. */
    public void runRank(Communicator communicator, LongConsumer progress) {
        int target = communicator.rank() - placements.sourceRanks();

        ReshardConfig config = ReshardConfig.defaults().withBuckets(4, 4 << 20);
        try (Resharder resharder = Resharder.create(communicator, config);
                Stream stream = communicator.device().newStream();
                SafetensorsOutput file = target < 0
                        ? null
                        : new SafetensorsOutput(destination.create(RankFolder.fileOf(target)), headers.get(target))) {
            for (List<TensorTransfer> transfers : batches) {
                try (RankBatch batch = new RankBatch(communicator.device(), stream, new ShardLoader(input))) {
                    ReshardPlan.Builder builder = resharder.plan();
                    transfers.forEach(transfer -> batch.add(transfer, communicator.rank(), target, builder));
                    try (ReshardPlan plan = builder.build()) {
                        plan.run(stream);
                        stream.synchronize();
                        resharder.checkErrors();
                    }
                    if (file != null) {
                        batch.write(file);
                    }
                }
                progress.accept(target == 0 ? bytesOf(transfers) : 0);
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

    private static long bytesOf(List<TensorTransfer> transfers) {
        return transfers.stream()
                .mapToLong(transfer -> transfer.tensor().bytes())
                .sum();
    }

    @Override
    public void close() {
        destination.close();
    }
}
