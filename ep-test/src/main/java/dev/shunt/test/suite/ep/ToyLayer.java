package dev.shunt.test.suite.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * A small FP32 layer, trained through the public API. Expert {@code e} gives {@code tanh(x[i] + gain(e) · x[i + 1])},
 * and a token's loss is a fixed linear function of its result. It takes global ids. All methods are collective.
 */
final class ToyLayer {
    private final GroupFixture fixture;
    private final Step step;
    private final EpHandle handle;
    private final int hidden;
    private final int topK;
    private final float[][] tokens;
    private final float[][] weights;
    private final float[][] lossGradients;

    /** A received row's work for one expert, and where that weight is among those received. */
    private record Use(int row, int expert, int weight) {}

    ToyLayer(GroupFixture fixture, HandleConfig config) {
        this.fixture = fixture;
        EpConfig group = fixture.group().config();
        hidden = group.hidden();
        topK = group.topK();
        step = fixture.newStep(config, Usage.PLAIN.withIds(DType.INT32));
        handle = step.handle();
        int[] counts = Batch.evenly(fixture.communicator().size(), group.maxTokens());
        step.load(Batch.generate(1, counts, Routers.messy(group.experts(), topK)));
        SplittableRandom random = new SplittableRandom(fixture.communicator().rank());
        tokens = random(random, group.maxTokens(), hidden);
        weights = random(random, group.maxTokens(), topK);
        lossGradients = random(random, group.maxTokens(), hidden);
    }

    /** The caller may change them. */
    float[][] tokens() {
        return tokens;
    }

    float[][] weights() {
        return weights;
    }

    double[] losses() {
        Stream stream = fixture.stream();
        write(step.tokens(), tokens);
        write(step.weights(), weights);
        step.route(stream);
        step.dispatch(stream);
        float[][] rows = read(step.received().tokens(), hidden);
        float[][] received = read(step.received().weights(), 1);
        float[][] results = new float[rows.length][hidden];
        for (Use use : uses()) {
            float weight = isFlat() ? received[use.weight][0] : 1; // else combine applies it
            for (int i = 0; i < hidden; i++) {
                results[use.row][i] += weight * activation(rows[use.row], use.expert, i);
            }
        }
        write(step.expertOutput(), results);
        step.combine(stream);
        float[][] output = read(step.output(), hidden);
        return IntStream.range(0, output.length)
                .mapToDouble(token -> IntStream.range(0, hidden)
                        .mapToDouble(i -> (double) lossGradients[token][i] * output[token][i])
                        .sum())
                .toArray();
    }

    /** The gradients of the tokens, and of their weights. */
    List<float[][]> backward() {
        losses();
        Stream stream = fixture.stream();
        float[][] rows = read(step.received().tokens(), hidden);
        float[][] received = read(step.received().weights(), 1);
        write(step.output(), lossGradients);
        handle.dispatchBackward(step.output(), step.expertOutput(), stream);
        float[][] incoming = read(step.expertOutput(), hidden);

        float[][] ofRows = new float[rows.length][hidden];
        float[][] ofWeights = new float[received.length][1];
        for (Use use : uses()) {
            for (int i = 0; i < hidden; i++) {
                float value = activation(rows[use.row], use.expert, i);
                float inner = received[use.weight][0] * incoming[use.row][i] * (1 - value * value);
                ofWeights[use.weight][0] += incoming[use.row][i] * value;
                ofRows[use.row][i] += inner;
                ofRows[use.row][(i + 1) % hidden] += inner * gain(use.expert);
            }
        }
        write(step.expertOutput(), ofRows);
        write(step.received().weights(), ofWeights);
        handle.combineBackward(
                new Gradients(step.expertOutput(), step.received().weights()),
                new Gradients(step.output(), step.weights()),
                stream);
        return List.of(read(step.output(), hidden), read(step.weights(), topK));
    }

    private List<Use> uses() {
        if (isFlat()) {
            List<Integer> ids = fixture.readIntegers(step.received().ids());
            return IntStream.range(0, ids.size())
                    .filter(entry -> ids.get(entry) >= 0)
                    .mapToObj(entry -> new Use(entry / topK, ids.get(entry), entry))
                    .toList();
        }
        int[] experts =
                fixture.group().placement().expertsOn(fixture.communicator().rank());
        List<Integer> counts = fixture.readIntegers(handle.counts().expertCounts());
        List<Integer> offsets = fixture.readIntegers(handle.counts().offsets());
        List<Use> uses = new ArrayList<>();
        for (int local = 0; local < experts.length; local++) {
            for (int row = offsets.get(local); row < offsets.get(local) + counts.get(local); row++) {
                uses.add(new Use(row, experts[local], row));
            }
        }
        return uses;
    }

    private boolean isFlat() {
        return step.received().layout() == Layout.FLAT;
    }

    private float activation(float[] row, int expert, int i) {
        return (float) Math.tanh(row[i] + gain(expert) * row[(i + 1) % hidden]);
    }

    private static float gain(int expert) {
        return (expert - 3) / 4f;
    }

    // Multiples of 1/256, so that a nudge can be taken back exactly.
    private static float[][] random(SplittableRandom random, int rows, int columns) {
        float[][] values = new float[rows][columns];
        for (float[] row : values) {
            for (int i = 0; i < columns; i++) {
                row[i] = random.nextInt(-256, 256) / 256f;
            }
        }
        return values;
    }

    private void write(Tensor tensor, float[][] rows) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        Arrays.stream(rows).forEach(bytes.asFloatBuffer()::put);
        tensor.copyFrom(bytes, fixture.stream());
    }

    private float[][] read(Tensor tensor, int columns) {
        ByteBuffer bytes = ByteBuffer.allocate((int) tensor.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        tensor.copyTo(bytes, fixture.stream());
        float[][] rows = new float[bytes.capacity() / Float.BYTES / columns][columns];
        Arrays.stream(rows).forEach(bytes.asFloatBuffer()::get);
        return rows;
    }
}
