package dev.shunt.test.layer;

import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Element;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.IntFunction;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;

/** Runs one rank's experts on what it received, holding one expert's weights at a time. */
public final class LocalExperts {
    private final EpHandle handle;
    private final IntFunction<FeedForward> inSlot;
    private final GroupFixture fixture;
    private final EpConfig config;
    private final Element element;
    private final int[] experts;
    private final boolean weighsRows;

    /** For the handle's placement as it is now. */
    public LocalExperts(GroupFixture fixture, EpHandle handle, HandleConfig settings, IntFunction<FeedForward> inSlot) {
        this.handle = handle;
        this.inSlot = inSlot;
        this.fixture = fixture;
        config = fixture.group().config();
        element = Recipes.elementOf(config.dtype());
        experts = handle.placement().expertsOn(fixture.communicator().rank());
        weighsRows = config.algorithm() == Algorithm.HIGH_THROUGHPUT && !settings.weightsInCombine();
    }

    public void run(Received in, Tensor results) {
        if (in.layout() != Layout.EXPERT_MAJOR) {
            runByToken(in, results);
        } else if (in.algorithm() == Algorithm.HIGH_THROUGHPUT) {
            runByExpert(
                    in,
                    results,
                    handle.counts().expertCounts(),
                    fixture.readIntegers(handle.counts().offsets())::get);
        } else {
            runByExpert(
                    in,
                    results,
                    in.expertCounts(),
                    local -> local * (int) in.tokens().size(1));
        }
    }

    private void runByExpert(Received in, Tensor results, Tensor expertCounts, IntUnaryOperator firstRowOf) {
        List<Integer> counts = fixture.readIntegers(expertCounts);
        FloatBuffer weights = weighsRows ? download(in.weights()).asFloatBuffer() : FloatBuffer.allocate(0);
        for (int local = 0; local < experts.length; local++) {
            if (experts[local] < 0) {
                continue;
            }
            FeedForward expert = inSlot.apply(local);
            int first = firstRowOf.applyAsInt(local);
            for (int row = first; row < first + counts.get(local); row++) {
                float[] output = new float[config.hidden()];
                expert.addTo(output, weighsRows ? weights.get(row) : 1, read(in.tokens(), row));
                write(results, row, output);
            }
        }
    }

    // In these layouts the caller applies the weights and sums its own experts.
    private void runByToken(Received in, Tensor results) {
        List<Integer> ids = fixture.readIntegers(in.ids());
        FloatBuffer weights = download(in.weights()).asFloatBuffer();
        Map<Integer, float[]> sums = new TreeMap<>();
        for (int local = 0; local < experts.length; local++) {
            if (experts[local] < 0) {
                continue;
            }
            FeedForward expert = inSlot.apply(local);
            int id = config.expertIds() == ExpertIds.GLOBAL ? experts[local] : local;
            for (int entry = 0; entry < ids.size(); entry++) {
                int row = entry / config.topK();
                if (ids.get(entry) == id) {
                    float[] sum = sums.computeIfAbsent(row, unused -> new float[config.hidden()]);
                    expert.addTo(sum, weights.get(entry), read(in.tokens(), row));
                }
            }
        }
        sums.forEach((row, sum) -> write(results, row, sum));
    }

    private ByteBuffer download(Tensor tensor) {
        ByteBuffer bytes = ByteBuffer.allocate(Math.toIntExact(tensor.bytes())).order(ByteOrder.LITTLE_ENDIAN);
        tensor.copyTo(bytes, fixture.stream());
        return bytes;
    }

    private float[] read(Tensor rows, int row) {
        return element.decodeAll(download(rowOf(rows, row)));
    }

    private void write(Tensor rows, int row, float[] values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * element.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        element.put(
                bytes,
                IntStream.range(0, values.length)
                        .map(i -> element.encode(values[i]))
                        .toArray());
        rowOf(rows, row).copyFrom(bytes.flip(), fixture.stream());
    }

    /** Rows are counted through all of the leading dimensions. */
    private Tensor rowOf(Tensor rows, long row) {
        return Tensor.wrap(rows.address() + row * config.hidden() * element.bytes(), rows.dtype(), config.hidden());
    }
}
