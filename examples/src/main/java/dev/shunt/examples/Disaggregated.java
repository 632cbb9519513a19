package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import java.util.Set;
import java.util.stream.IntStream;

/** Attention on two ranks and the experts on two others. Each has memory for its own half of the work alone. */
public final class Disaggregated {
    private static final int RANKS = 4;
    private static final int EXPERTS = 16;

    private Disaggregated() {}

    public static void main(String[] arguments) {
        Ranks.run(RANKS, Disaggregated::run);
    }

    private static void run(Communicator communicator) {
        int[] rankOfExpert =
                IntStream.range(0, EXPERTS).map(expert -> 2 + expert / 8).toArray();
        EpConfig config = EpConfig.lowLatency()
                .experts(EXPERTS)
                .topK(4)
                .hidden(1024)
                .maxTokens(32)
                .senders(Set.of(0, 1))
                .placement(Placement.ofTable(RANKS, rankOfExpert))
                .build();
        boolean attends = communicator.rank() < 2;
        try (Stream stream = communicator.device().newStream();
                EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle =
                        group.newHandle(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(true));
                Received in = handle.allocateReceived();
                Batch batch = new Batch(communicator.device(), config, attends ? config.maxTokens() : 0)) {
            batch.fill(communicator.rank(), stream);

            // Every rank makes every call: the experts' with no tokens, and attention's with no received rows.
            handle.route(batch.ids, stream);
            handle.dispatch(batch.tokens, in, stream);
            handle.combine(in.tokens(), batch.weights, batch.output, stream);

            stream.synchronize();
            group.checkErrors();
            batch.check(expert -> true, 0, stream);
            System.out.println("rank " + communicator.rank() + " sent " + batch.tokens + ", received into "
                    + in.tokens() + ", and staged in " + group.stagingBytes() + " bytes");
        }
    }
}
