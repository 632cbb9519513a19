package dev.shunt.examples;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;

/** Prompts of different lengths, with exactly as much memory for the experts as they receive. */
public final class Prefill {
    private Prefill() {}

    public static void main(String[] arguments) {
        Ranks.run(4, Prefill::run);
    }

    private static void run(Communicator communicator) {
        EpConfig config = EpConfig.highThroughput()
                .experts(32)
                .topK(4)
                .hidden(1024)
                .maxTokens(4096)
                .build();
        HandleConfig padded =
                HandleConfig.of(Layout.EXPERT_MAJOR).withAlignment(128).withWeightsInCombine(true);
        try (Stream stream = communicator.device().newStream();
                EpGroup group = EpGroup.create(communicator, config);
                EpHandle handle = group.newHandle(padded)) {
            for (int prompt : new int[] {1000, 37}) {
                try (Batch batch = new Batch(communicator.device(), config, prompt * communicator.rank())) {
                    batch.fill(prompt + communicator.rank(), stream);
                    long rows = layer(handle, batch, stream);
                    group.checkErrors();
                    batch.check(expert -> true, 0, stream);
                    System.out.println("rank " + communicator.rank() + " sent " + batch.tokens.size(0)
                            + " tokens, and received " + rows + " rows");
                }
            }
        }
    }

    private static long layer(EpHandle handle, Batch batch, Stream stream) {
        handle.route(batch.ids, batch.weights, stream); // every rank calls it
        long rows = handle.receivedRows(stream); // optional; it synchronizes
        try (Received in = handle.allocateReceived(rows)) {
            handle.dispatch(batch.tokens, in, stream);
            // A grouped GEMM would go here, by handle.counts().offsets().
            handle.combine(in.tokens(), batch.output, stream);
            stream.synchronize();
        }
        return rows;
    }
}
