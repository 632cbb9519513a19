package dev.shunt.test.layer;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.reference.Element;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.util.stream.IntStream;

/** Runs one rank's experts on what it received, holding one expert's weights at a time. */
final class LocalExperts {
    private final LayerFile file;
    private final EpConfig config;
    private final Element element;
    private final int[] experts;
    private final Stream stream;

    LocalExperts(LayerFile file, EpGroup group, int rank, Stream stream) {
        this.file = file;
        this.stream = stream;
        config = group.config();
        element = Element.valueOf(config.dtype().name());
        experts = group.placement().expertsOn(rank);
    }

    private static ByteBuffer download(Tensor tensor, Stream stream) {
        ByteBuffer bytes = ByteBuffer.allocate(Math.toIntExact(tensor.bytes())).order(ByteOrder.LITTLE_ENDIAN);
        tensor.copyTo(bytes, stream);
        return bytes;
    }

    void run(Received in, Tensor results) {
        if (in.layout() == Layout.EXPERT_MAJOR) {
            runExpertMajor(in, results);
        } else {
            runRankMajor(in, results);
        }
    }

    private void runExpertMajor(Received in, Tensor results) {
        IntBuffer counts = download(in.expertCounts(), stream).asIntBuffer();
        for (int local = 0; local < experts.length; local++) {
            Expert expert = file.expert(experts[local]);
            for (int row = 0; row < counts.get(local); row++) {
                float[] output = new float[config.hidden()];
                expert.addTo(output, 1, read(in.tokens(), local, row));
                write(results, local, row, output);
            }
        }
    }

    // In this layout the caller applies the weights and sums its own experts.
    private void runRankMajor(Received in, Tensor results) {
        IntBuffer counts = download(in.rankCounts(), stream).asIntBuffer();
        IntBuffer ids = download(in.ids(), stream).asIntBuffer();
        FloatBuffer weights = download(in.weights(), stream).asFloatBuffer();
        int rows = config.maxTokens();
        float[][] sums = new float[counts.capacity() * rows][config.hidden()];
        for (int local = 0; local < experts.length; local++) {
            Expert expert = file.expert(experts[local]);
            int id = config.expertIds() == ExpertIds.GLOBAL ? experts[local] : local;
            for (int entry = 0; entry < ids.capacity(); entry++) {
                int slot = entry / config.topK();
                if (ids.get(entry) == id) {
                    expert.addTo(sums[slot], weights.get(entry), read(in.tokens(), slot / rows, slot % rows));
                }
            }
        }
        for (int source = 0; source < counts.capacity(); source++) {
            for (int row = 0; row < counts.get(source); row++) {
                write(results, source, row, sums[source * rows + row]);
            }
        }
    }

    private float[] read(Tensor rows, int group, int row) {
        return element.decodeAll(download(rowOf(rows, group, row), stream));
    }

    private void write(Tensor rows, int group, int row, float[] values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * element.bytes()).order(ByteOrder.LITTLE_ENDIAN);
        element.put(
                bytes,
                IntStream.range(0, values.length)
                        .map(i -> element.encode(values[i]))
                        .toArray());
        rowOf(rows, group, row).copyFrom(bytes.flip(), stream);
    }

    private Tensor rowOf(Tensor rows, int group, int row) {
        long offset = (group * rows.size(1) + row) * config.hidden() * element.bytes();
        return Tensor.wrap(rows.address() + offset, rows.dtype(), config.hidden());
    }
}
