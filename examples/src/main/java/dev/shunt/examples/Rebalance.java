package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.balance.Balancer;
import dev.shunt.ep.balance.Rebalancer;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import java.util.List;
import java.util.Locale;

/** A server whose tokens all want the first experts. It moves and copies those, and goes on with the same graph. */
public final class Rebalance {
    private static final int RANKS = 4;
    private static final int HOT_EXPERTS = 3;

    private Rebalance() {}

    public static void main(String[] arguments) {
        Ranks.run(RANKS, Rebalance::run);
    }

    private static void run(Communicator communicator) {
        EpConfig config = EpConfig.lowLatency()
                .experts(32)
                .topK(2)
                .hidden(1024)
                .maxTokens(64)
                .placement(Placement.contiguous(RANKS, 32).withSpareSlots(12))
                .counters(true)
                .build();
        try (Stream stream = communicator.device().newStream();
                Batch batch = new Batch(communicator.device(), config, 64);
                EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle =
                        group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true));
                Received in = handle.allocateReceived();
                Tensor weights =
                        communicator.device().allocate(DType.BF16, in.tokens().size(0));
                Rebalancer rebalancer = Rebalancer.create(communicator);
                Graph decode = stream.capture(() -> {
                    handle.route(batch.ids, batch.weights, stream);
                    handle.dispatch(batch.tokens, in, stream);
                    handle.combine(in.tokens(), batch.output, stream);
                })) {
            Values.write(weightsOf(handle, communicator.rank()), weights, stream);
            for (int step = 0; step < 2; step++) {
                batch.fill((long) step * RANKS + communicator.rank(), HOT_EXPERTS, stream);
                decode.launch(stream);
                batch.check(expert -> true, 0, stream);

                List<Long> loads = rebalancer.loads(handle, stream);
                Balancer balancer = rebalancer.balancer();
                double imbalance = balancer.imbalance(handle.placement(), loads);
                rebalancer.move(List.of(handle), balancer.balance(handle.placement(), loads), List.of(weights));
                handle.resetCounters(stream);

                checkSlots(weights, weightsOf(handle, communicator.rank()), stream);
                if (communicator.rank() == 0) {
                    System.out.printf(
                            Locale.ROOT, "in step %d the busiest rank had %.2f times the mean%n", step, imbalance);
                }
            }
        }
    }

    /** An expert's one weight is its own number. */
    private static float[] weightsOf(EpHandle handle, int rank) {
        int[] experts = handle.placement().expertsOn(rank);
        float[] values = new float[experts.length];
        for (int slot = 0; slot < experts.length; slot++) {
            values[slot] = experts[slot];
        }
        return values;
    }

    private static void checkSlots(Tensor weights, float[] expected, Stream stream) {
        for (int slot = 0; slot < expected.length; slot++) {
            if (expected[slot] >= 0) {
                Values.expect(weights.slice(slot, slot + 1L), new float[] {expected[slot]}, 0, stream);
            }
        }
    }
}
