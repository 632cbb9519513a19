package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.Counters;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import java.util.Collections;
import java.util.List;

/** Decoding in a graph, with FP8 dispatch. One micro-batch's tokens travel while the other's experts work. */
public final class DecodeLoop {
    private static final int LAYERS = 3;
    private static final int STEPS = 10;
    private static final Recipe FP8 = Recipe.fp8(1, 128);
    private static final double FP8_ERROR = 1.0 / 14;
    private static final EpConfig CONFIG = EpConfig.lowLatency()
            .experts(32)
            .topK(8)
            .hidden(1024)
            .maxTokens(16)
            .counters(true)
            .build();

    private DecodeLoop() {}

    private record MicroBatch(Batch batch, EpHandle handle, Received in, Tensor results) implements AutoCloseable {
        static MicroBatch on(int lane, EpGroup group, Device device) {
            EpHandle handle = group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR)
                    .withWeightsInCombine(true)
                    .withLane(lane)
                    .withQuantizedDispatch(FP8));
            Batch batch = new Batch(device, CONFIG, CONFIG.maxTokens());
            return new MicroBatch(batch, handle, handle.allocateReceived(), handle.allocateExpertOutput());
        }

        @Override
        public void close() {
            results.close();
            in.close();
            handle.close();
            batch.close();
        }
    }

    public static void main(String[] arguments) {
        Ranks.run(4, DecodeLoop::run);
    }

    private static void run(Communicator communicator) {
        Device device = communicator.device();
        Quantizer experts = Quantizer.create(device, FP8, DType.BF16); // these experts only dequantize
        try (Stream stream = device.newStream();
                EpGroup group = EpGroup.create(communicator, CONFIG);
                MicroBatch first = MicroBatch.on(0, group, device);
                MicroBatch second = MicroBatch.on(1, group, device);
                Graph decode = stream.capture(() -> layers(List.of(first, second), experts, stream))) {
            for (int step = 0; step < STEPS; step++) {
                first.batch.fill(step * 8L + communicator.rank(), stream);
                second.batch.fill(step * 8L + 4 + communicator.rank(), stream);

                decode.launch(stream); // reads the tensors' new contents
                stream.synchronize();
                group.checkErrors(); // a replay cannot throw

                first.batch.check(expert -> true, FP8_ERROR, stream);
                second.batch.check(expert -> true, FP8_ERROR, stream);
            }
            report(communicator.rank(), group);
        }
    }

    private static void layers(List<MicroBatch> halves, Quantizer experts, Stream stream) {
        for (int layer = 0; layer < LAYERS; layer++) {
            for (MicroBatch half : halves) {
                half.handle.route(half.batch.ids, half.batch.weights, stream);
                half.handle.sendDispatch(half.batch.tokens, half.in, stream);
            }
            for (MicroBatch half : halves) {
                half.handle.complete(stream);
                experts.dequantize(half.in.quantized(), half.results, stream);
                half.handle.sendCombine(half.results, half.batch.output, stream);
            }
            halves.forEach(half -> half.handle.complete(stream));
        }
    }

    private static void report(int rank, EpGroup group) {
        Counters counters = group.counters();
        int hottest = counters.rows().indexOf(Collections.max(counters.rows()));
        int slowest = counters.waited().indexOf(Collections.max(counters.waited()));
        System.out.println("rank " + rank + " decoded " + STEPS + " steps; it chose expert " + hottest
                + " most, and waited longest for rank " + slowest);
    }
}
