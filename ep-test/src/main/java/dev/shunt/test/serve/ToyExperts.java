package dev.shunt.test.serve;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.layer.FeedForward;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/**
 * A rank's experts, as weights and scales in its slots. Each scales its own columns of a token by small whole numbers,
 * and clears the rest. So sums are exact in any order, and show which experts have added to them.
 */
final class ToyExperts implements AutoCloseable {
    private final int experts;
    private final int hidden;
    private final Tensor weights;
    private final Tensor scales;

    ToyExperts(Device device, EpConfig config, int[] expertOfSlot, Stream stream) {
        experts = config.experts();
        hidden = config.hidden();
        weights = device.allocate(DType.UINT8, expertOfSlot.length, hidden);
        scales = device.allocate(DType.FP32, expertOfSlot.length);
        for (int slot = 0; slot < expertOfSlot.length; slot++) {
            load(expertOfSlot[slot], List.of(weights.slice(slot, slot + 1L), scales.slice(slot, slot + 1L)), stream);
        }
    }

    List<Tensor> tensors() {
        return List.of(weights, scales);
    }

    /** The expert that has a column. */
    int ownerOf(int column) {
        return column % experts;
    }

    /** What that one multiplies it by. */
    float factorOf(int column) {
        return weightOf(column) * scaleOf(ownerOf(column));
    }

    /** As a checkpoint would give it. */
    void load(int expert, List<Tensor> slot, Stream stream) {
        byte[] row = new byte[hidden];
        IntStream.range(0, hidden)
                .filter(column -> ownerOf(column) == expert)
                .forEach(column -> row[column] = weightOf(column));
        slot.get(0).copyFrom(ByteBuffer.wrap(row), stream);
        slot.get(1)
                .copyFrom(
                        ByteBuffer.allocate(Float.BYTES)
                                .order(ByteOrder.LITTLE_ENDIAN)
                                .putFloat(0, scaleOf(expert)),
                        stream);
    }

    /** Whatever each slot holds now. */
    IntFunction<FeedForward> read(Stream stream) {
        ByteBuffer rows = ByteBuffer.allocate((int) weights.bytes());
        ByteBuffer factors = ByteBuffer.allocate((int) scales.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        weights.copyTo(rows, stream);
        scales.copyTo(factors, stream);
        return slot -> (sum, weight, token) -> {
            for (int column = 0; column < hidden; column++) {
                sum[column] += weight
                        * factors.getFloat(slot * Float.BYTES)
                        * rows.get(slot * hidden + column)
                        * token[column];
            }
        };
    }

    private byte weightOf(int column) {
        return (byte) (1 + (column / experts + column) % 3);
    }

    private static float scaleOf(int expert) {
        return 1 << (expert & 3);
    }

    @Override
    public void close() {
        tensors().forEach(Tensor::close);
    }
}
