package dev.shunt.test.layer;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.DType;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.io.internal.file.AtomicOutput;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.test.harness.quant.Recipes;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** A safetensors file that holds one MoE layer and its input, checked for consistency. */
public final class LayerFile implements AutoCloseable {
    private static final List<StoredType> FLOATS = List.of(StoredType.BF16, StoredType.F16, StoredType.F32);
    private static final List<StoredType> INTEGERS = List.of(StoredType.I64, StoredType.I32);
    private static final long ANY = -1;
    private static final long MOST_READ_BYTES = 1 << 30;

    private final SafetensorsFile file;
    private final StoredTensor tokens;
    private final StoredTensor ids;
    private final StoredTensor weights;
    private final StoredTensor gateUp;
    private final StoredTensor down;
    private final List<Long> tokensPerRank;

    private LayerFile(SafetensorsFile file) {
        this.file = file;
        tokens = require("tokens", FLOATS, "[B, H]", ANY, ANY);
        long batch = tokens.shape().get(0);
        long hidden = tokens.shape().get(1);
        ids = require("topk_idx", INTEGERS, "[B, K]", batch, ANY);
        weights = require("topk_weights", FLOATS, "[B, K]", batch, ids.shape().get(1));
        down = require("down_proj", FLOATS, "[E, H, I]", ANY, hidden, ANY);
        gateUp = require(
                "gate_up_proj",
                FLOATS,
                "[E, 2I, H]",
                down.shape().get(0),
                2 * down.shape().get(2),
                hidden);
        try {
            Limit.HIDDEN.check(hidden);
            Limit.TOP_K.check(ids.shape().get(1));
            Limit.EXPERTS.check(down.shape().get(0));
        } catch (IllegalArgumentException e) {
            throw bad(String.valueOf(e.getMessage()));
        }
        if (Math.max(Math.max(tokens.bytes(), ids.bytes()), gateUp.bytes() / experts()) > MOST_READ_BYTES) {
            throw bad("its tokens, its ids and one expert's weights must each be at most 1 GiB");
        }
        tokensPerRank = readTokensPerRank();
        checkIds();
    }

    /** Throws {@link BadFileException} unless the file holds a whole layer. */
    public static LayerFile open(Path path) {
        try (Cleanup onFailure = new Cleanup()) {
            LayerFile layer = new LayerFile(onFailure.add(SafetensorsFile.open(path), SafetensorsFile::close));
            onFailure.transfer();
            return layer;
        }
    }

    private StoredTensor require(String name, List<StoredType> types, String letters, long... shape) {
        StoredTensor tensor = file.tensors().get(name);
        if (tensor == null) {
            throw bad("it has no tensor '" + name + "'; a layer needs tokens, topk_idx, topk_weights, gate_up_proj and"
                    + " down_proj");
        }
        boolean fits = tensor.shape().size() == shape.length
                && IntStream.range(0, shape.length)
                        .allMatch(i ->
                                shape[i] == ANY || shape[i] == tensor.shape().get(i));
        if (!fits || !types.contains(tensor.type())) {
            throw bad("tensor '" + name + "' must be " + letters + " = "
                    + Arrays.toString(shape).replace("-1", "any") + " and one of " + types + ", but is " + tensor);
        }
        return tensor;
    }

    private List<Long> readTokensPerRank() {
        if (!file.tensors().containsKey("tokens_per_rank")) {
            return List.of();
        }
        StoredTensor tensor = require("tokens_per_rank", INTEGERS, "[R]", ANY);
        if (tensor.shape().get(0) < 1 || tensor.shape().get(0) > Topology.MAX_RANKS) {
            throw bad("tokens_per_rank must have 1 to " + Topology.MAX_RANKS + " counts, but is " + tensor);
        }
        List<Long> counts = Arrays.stream(integers(tensor)).boxed().toList();
        if (counts.stream().anyMatch(count -> count < 0 || count > batch())
                || counts.stream().mapToLong(Long::longValue).sum() != batch()) {
            throw bad("tokens_per_rank must be counts that add up to the " + batch() + " tokens, but is " + counts);
        }
        return counts;
    }

    private void checkIds() {
        long[] all = integers(ids);
        for (int i = 0; i < all.length; i++) {
            if (all[i] < -1 || all[i] >= experts()) {
                throw bad("token " + i / topK() + " has expert id " + all[i] + ", but ids must be from 0 to "
                        + (experts() - 1) + ", or -1 for no route");
            }
        }
    }

    /** Refuses an output that cannot be written, or that is this file. */
    public void checkOutput(Path output) {
        AtomicOutput.checkFile(output, file.path());
    }

    /** The number of ranks that the file was made for, if it says. */
    public Optional<Integer> ranks() {
        return Optional.of(tokensPerRank.size()).filter(ranks -> ranks > 0);
    }

    /** Where each rank's tokens start, and where the last one's end. */
    int[] boundaries(int ranks) {
        if (ranks().orElse(ranks) != ranks) {
            throw bad("its tokens_per_rank is for " + tokensPerRank.size() + " ranks, but the run has " + ranks);
        }
        int[] first = new int[ranks + 1];
        for (int rank = 0; rank < ranks; rank++) {
            int even = batch() / ranks + (rank < batch() % ranks ? 1 : 0);
            first[rank + 1] = first[rank]
                    + (tokensPerRank.isEmpty() ? even : tokensPerRank.get(rank).intValue());
        }
        return first;
    }

    int batch() {
        return tokens.shape().get(0).intValue();
    }

    public int hidden() {
        return tokens.shape().get(1).intValue();
    }

    int topK() {
        return ids.shape().get(1).intValue();
    }

    int experts() {
        return down.shape().get(0).intValue();
    }

    DType dtype() {
        return tokens.type().dtype().orElseThrow();
    }

    DType idType() {
        return ids.type().dtype().orElseThrow();
    }

    ByteBuffer tokens(int from, int to) {
        return slices(tokens, from, to);
    }

    ByteBuffer ids(int from, int to) {
        return slices(ids, from, to);
    }

    /** As FP32. */
    ByteBuffer weights(int from, int to) {
        float[] values = floats(weights, from, to);
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        bytes.asFloatBuffer().put(values);
        return bytes;
    }

    Expert expert(int id) {
        return new Expert(hidden(), floats(gateUp, id, id + 1), floats(down, id, id + 1));
    }

    private ByteBuffer slices(StoredTensor tensor, int from, int to) {
        long each = from == to ? 0 : tensor.bytes() / tensor.shape().get(0);
        return file.read(tensor, from * each, Math.toIntExact((to - from) * each));
    }

    private float[] floats(StoredTensor tensor, int from, int to) {
        return Recipes.elementOf(tensor.type().dtype().orElseThrow()).decodeAll(slices(tensor, from, to));
    }

    private long[] integers(StoredTensor tensor) {
        ByteBuffer bytes = file.read(tensor, 0, (int) tensor.bytes());
        boolean wide = tensor.type() == StoredType.I64;
        return LongStream.generate(() -> wide ? bytes.getLong() : bytes.getInt())
                .limit(tensor.bytes() * Byte.SIZE / tensor.type().bits())
                .toArray();
    }

    private BadFileException bad(String problem) {
        return new BadFileException(file.path(), problem);
    }

    @Override
    public void close() {
        file.close();
    }
}
