package dev.shunt.examples;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.EpConfig;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/** Stands in for the model around an MoE layer: a rank's tokens, its router's choices, and room for the result. */
final class Batch implements AutoCloseable {
    final Tensor tokens;
    final Tensor ids;
    final Tensor weights;
    final Tensor output;
    private final EpConfig config;
    private float[] values = {};
    private int[] choices = {};

    Batch(Device device, EpConfig config, int size) {
        this.config = config;
        tokens = device.allocate(DType.BF16, size, config.hidden());
        ids = device.allocate(DType.INT32, size, config.topK());
        weights = device.allocate(DType.FP32, size, config.topK());
        output = device.allocate(DType.BF16, size, config.hidden());
    }

    /** New tokens. Each chooses different experts, with equal weights. */
    void fill(long seed, Stream stream) {
        fill(seed, config.experts(), stream);
    }

    /** The same, among only the first experts. */
    void fill(long seed, int experts, Stream stream) {
        int size = (int) tokens.size(0);
        values = Values.random(seed, size * config.hidden());
        Values.write(values, tokens, stream);

        SplittableRandom random = new SplittableRandom(seed);
        choices = IntStream.range(0, size)
                .flatMap(token -> random.ints(0, experts).distinct().limit(config.topK()))
                .toArray();
        ByteBuffer bytes = Values.bufferFor(ids);
        bytes.asIntBuffer().put(choices);
        ids.copyFrom(bytes, stream);

        float[] equal = new float[choices.length];
        Arrays.fill(equal, 1f / config.topK());
        Values.write(equal, weights, stream);
    }

    /** The examples' experts return what they are given, so a token comes back whole if all of its experts answer. */
    void check(IntPredicate answers, double error, Stream stream) {
        float[] expected = values.clone();
        for (int index = 0; index < expected.length; index++) {
            int first = index / config.hidden() * config.topK();
            expected[index] *= (float) Arrays.stream(choices, first, first + config.topK())
                            .filter(answers)
                            .count()
                    / config.topK();
        }
        Values.expect(output, expected, error, stream);
    }

    @Override
    public void close() {
        List.of(tokens, ids, weights, output).forEach(Tensor::close);
    }
}
