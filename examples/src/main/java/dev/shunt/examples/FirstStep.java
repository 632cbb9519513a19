package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;

/** One step of an MoE layer. */
public final class FirstStep {
    private FirstStep() {}

    public static void main(String[] arguments) {
        Ranks.run(2, FirstStep::run);
        System.out.println("every token went to its experts and came back");
    }

    private static void run(Communicator communicator) {
        EpConfig config = EpConfig.lowLatency()
                .experts(64)
                .topK(8)
                .hidden(2048)
                .maxTokens(32)
                .build();
        try (Stream stream = communicator.device().newStream();
                Batch batch = new Batch(communicator.device(), config, 32)) {
            batch.fill(communicator.rank(), stream);
            step(communicator, config, batch, stream);
            batch.check(expert -> true, 0, stream);
        }
    }

    private static void step(Communicator communicator, EpConfig config, Batch batch, Stream stream) {
        HandleConfig layout = HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true);
        try (EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle = group.newHandle(layout);
                Received in = handle.allocateReceived()) {
            // Each step: no allocation, no synchronization.
            handle.route(batch.ids, batch.weights, stream);
            handle.dispatch(batch.tokens, in, stream);
            Tensor results = runExperts(in);
            handle.combine(results, batch.output, stream);

            stream.synchronize();
            group.checkErrors();
        }
    }

    /** Real ones would read {@code in.expertCounts()} on the device. These return what they are given. */
    private static Tensor runExperts(Received in) {
        return in.tokens();
    }
}
