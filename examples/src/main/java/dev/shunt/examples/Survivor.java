package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import java.time.Duration;
import java.util.Set;

/** A server whose last rank dies. The others go on replaying the same graph, without its experts. */
public final class Survivor {
    private static final int STEPS = 6;
    private static final int VICTIM = 3;
    private static final int LAST_STEP_OF_VICTIM = 2;

    private Survivor() {}

    public static void main(String[] arguments) {
        Ranks.run(4, Survivor::run);
    }

    private static void run(Communicator communicator) {
        EpConfig config = EpConfig.lowLatency()
                .experts(32)
                .topK(8)
                .hidden(1024)
                .maxTokens(16)
                .masking(true)
                .timeout(Duration.ofSeconds(5))
                .build();
        try (Stream stream = communicator.device().newStream();
                Batch batch = new Batch(communicator.device(), config, 16);
                EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle =
                        group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true));
                Received in = handle.allocateReceived();
                Graph decode = stream.capture(() -> {
                    handle.route(batch.ids, batch.weights, stream);
                    handle.dispatch(batch.tokens, in, stream);
                    handle.combine(in.tokens(), batch.output, stream);
                })) {
            for (int step = 0; step < STEPS; step++) {
                if (communicator.rank() == VICTIM && step > LAST_STEP_OF_VICTIM) {
                    return; // without a word to its peers
                }
                batch.fill(step * 4L + communicator.rank(), stream);
                decode.launch(stream);
                stream.synchronize();
                group.checkErrors(); // throws only on a rank that has itself been masked
                Set<Integer> active = group.activeRanks();

                batch.check(expert -> active.contains(group.placement().rankOf(expert)), 0, stream);
                if (communicator.rank() == 0) {
                    System.out.println("step " + step + " was served by ranks " + active);
                }
            }
        }
    }
}
