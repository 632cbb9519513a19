package dev.shunt.checkpoint.internal.convert;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.ShardIndex;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.io.internal.file.AtomicOutput;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.internal.RoundingError;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.LongConsumer;
import java.util.stream.IntStream;

/** Carries a {@link Conversion} out, shard by shard, on a few threads. The output appears whole or not at all. */
public final class CheckpointConverter implements AutoCloseable {
    // More only wait for the disk.
    private static final int MOST_THREADS = 8;

    private final Conversion conversion;
    private final Checkpoint input;
    private final AtomicOutput destination;
    private final Map<String, List<TensorTask>> tasksOfShard = new TreeMap<>();
    private final Map<String, RoundingError> errors = new ConcurrentHashMap<>();

    /** What was done. Each converted tensor has a relative error, which is NaN if a value is not finite. */
    public record Summary(long converted, long copied, long bytesRead, long bytesWritten, Map<String, Double> errors) {}

    /** Refuses an output that it could not write. */
    public CheckpointConverter(Conversion conversion, Path output) {
        this.conversion = conversion;
        input = conversion.input();
        input.shards().keySet().forEach(shard -> tasksOfShard.put(shard, new ArrayList<>()));
        conversion.tasks().forEach(task -> requireNonNull(
                        tasksOfShard.get(task.source().shard()))
                .add(task));
        // One that held only scales.
        tasksOfShard
                .entrySet()
                .removeIf(shard -> shard.getValue().isEmpty() && input.index().isPresent());
        try (Cleanup onFailure = new Cleanup()) {
            input.checkApartFrom(output);
            destination = onFailure.add(
                    input.isFolder() ? folderAt(output) : AtomicOutput.ofFile(output), AtomicOutput::close);
            long bytes = bytesOf(resultsOf(conversion.tasks()));
            for (String file : conversion.copied()) {
                bytes += Files.size(input.path().resolve(file));
            }
            destination.checkRoom(bytes);
            onFailure.transfer();
        } catch (IOException e) {
            throw new BadFileException(output, "cannot write it", e);
        }
    }

    private AtomicOutput folderAt(Path output) throws IOException {
        Set<String> written = new HashSet<>(tasksOfShard.keySet());
        written.addAll(conversion.copied());
        written.addAll(conversion.rewritten().keySet());
        input.index().ifPresent(index -> written.add(index.name()));
        Set<String> superseded = input.index()
                .map(index -> ShardIndex.shardsListedIn(output.resolve(index.name())))
                .orElse(Set.of());
        return AtomicOutput.ofFolder(output, written, superseded, input::wouldBeLoadedBeside);
    }

    /** What {@code progress} will add up to. */
    public long bytesToRead() {
        return bytesOf(
                conversion.tasks().stream().map(task -> task.source().tensor()).toList());
    }

    /** Any thread may call {@code progress}. */
    public Summary run(Device device, LongConsumer progress) {
        int threads = Math.min(MOST_THREADS, Runtime.getRuntime().availableProcessors());
        try (Cleanup cleanup = new Cleanup()) {
            List<PieceWorker> workers = IntStream.range(0, threads)
                    .mapToObj(unused -> cleanup.add(new PieceWorker(device), PieceWorker::close))
                    .toList();
            for (Map.Entry<String, List<TensorTask>> shard : tasksOfShard.entrySet()) {
                writeShard(shard.getKey(), shard.getValue(), workers, progress);
            }
            writeOtherFiles();
            destination.publish();
        } catch (IOException e) {
            throw destination.failure(e);
        }
        long copied = conversion.tasks().stream()
                .filter(TensorTask.Copy.class::isInstance)
                .count();
        Map<String, Double> relative = new TreeMap<>();
        errors.forEach((name, error) -> relative.put(name, error.relative()));
        long read = bytesOf(
                input.tensors().values().stream().map(Checkpoint.Entry::tensor).toList());
        return new Summary(
                conversion.tasks().size() - copied, copied, read, bytesOf(resultsOf(conversion.tasks())), relative);
    }

    private void writeShard(String name, List<TensorTask> tasks, List<PieceWorker> workers, LongConsumer progress)
            throws IOException {
        Map<String, String> metadata =
                Conversion.metadataOf(requireNonNull(input.shards().get(name)), tasks);
        SafetensorsHeader header = SafetensorsHeader.layOut(resultsOf(tasks), metadata);
        try (SafetensorsOutput file = new SafetensorsOutput(destination.create(name), header)) {
            new PieceQueue(tasks).drain(workers, (worker, task, piece) -> {
                PieceWorker.Outcome outcome = worker.run(task, piece, file);
                if (task instanceof TensorTask.Recode) {
                    errors.merge(task.name(), outcome.error(), RoundingError::plus);
                }
                progress.accept(outcome.bytes());
            });
            file.flush();
        }
    }

    private void writeOtherFiles() throws IOException {
        for (Map.Entry<String, ObjectNode> file : conversion.rewritten().entrySet()) {
            write(file.getKey(), file.getValue());
        }
        if (input.index().isPresent()) {
            Map<String, String> files = new HashMap<>();
            tasksOfShard.forEach((shard, tasks) -> resultsOf(tasks).forEach(tensor -> files.put(tensor.name(), shard)));
            ShardIndex index = input.index().get();
            write(index.name(), index.describing(files, bytesOf(resultsOf(conversion.tasks()))));
        }
        for (String file : conversion.copied()) {
            copy(file);
        }
    }

    private void write(String name, ObjectNode json) throws IOException {
        try (FileChannel file = destination.create(name)) {
            SafetensorsOutput.writeAt(file, 0, ByteBuffer.wrap(JsonFiles.bytesOf(json)));
            file.force(true);
        }
    }

    private void copy(String name) throws IOException {
        try (FileChannel file = destination.create(name)) {
            Files.copy(input.path().resolve(name), Channels.newOutputStream(file));
            file.force(true);
        }
    }

    private static List<StoredTensor> resultsOf(List<TensorTask> tasks) {
        return tasks.stream().flatMap(task -> task.results().stream()).toList();
    }

    private static long bytesOf(List<StoredTensor> tensors) {
        return tensors.stream().mapToLong(StoredTensor::bytes).sum();
    }

    @Override
    public void close() {
        destination.close();
    }
}
