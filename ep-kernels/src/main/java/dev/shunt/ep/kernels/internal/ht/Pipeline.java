package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.Stream;
import dev.shunt.device.internal.Kernel;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;

/**
 * Launches a kernel of {@code ht/pipeline.cuh}.
 *
 * @param slotBytes of a slot of its packed rows
 * @param exchangeStage the stage whose rows go on over the network
 */
record Pipeline(
        Kernel kernel, int blocks, HtLayout layout, long slotBytes, NetworkExchange exchange, int exchangeStage) {
    void run(Stream stream) {
        kernel.arguments().putInt(Arguments.EARLY_ROUNDS, 0).putLong(CommonArguments.SPLIT_TAG, 0);
        finish(CommonArguments.SEND | CommonArguments.COMPLETE, stream);
    }

    /** Runs the first stage for as many rounds as staging holds, if it stages anything. */
    void send(Stream stream) {
        long header = kernel.arguments().getLong(CommonArguments.HEADER);
        boolean stages = !TransferFlags.isZeroCopy(header) && !TransferFlags.isDirect(header);
        int early = layout.multiNode() || (layout.geometry().ranks() > 1 && stages) ? Chunking.SLOTS : 0;
        kernel.arguments().putInt(Arguments.EARLY_ROUNDS, early).putLong(CommonArguments.SPLIT_TAG, 0);
        describe(CommonArguments.SEND, 0, early);

        // Both halves use every tensor, so the tag covers all the arguments.
        long tag = 0;
        for (int offset = 0; offset < kernel.arguments().capacity(); offset += Long.BYTES) {
            tag = CommonArguments.mix(tag, kernel.arguments().getLong(offset));
        }
        kernel.arguments().putLong(CommonArguments.SPLIT_TAG, tag);
        kernel.launch(blocks, stream);
    }

    void complete(Stream stream) {
        finish(CommonArguments.COMPLETE, stream);
    }

    private void finish(int firstPhases, Stream stream) {
        int phases = firstPhases;
        int tick = 0;
        for (int round = 0; exchange.isTwoSided() && round < layout.chunking().count(); round++) {
            int next = round + exchangeStage * layout.chunking().lag() + 1;
            launch(phases, tick, next, stream);
            exchange.enqueue(round % Chunking.SLOTS * slotBytes, slotBytes, kernel, stream);
            kernel.arguments().putLong(CommonArguments.SPLIT_TAG, 0);
            phases = CommonArguments.COMPLETE;
            tick = next;
        }
        launch(phases, tick, Arguments.LAST_TICK, stream);
    }

    private void launch(int phases, int fromTick, int toTick, Stream stream) {
        describe(phases, fromTick, toTick);
        kernel.launch(blocks, stream);
    }

    private void describe(int phases, int fromTick, int toTick) {
        kernel.arguments()
                .putInt(CommonArguments.PHASES, phases)
                .putInt(Arguments.FROM_TICK, fromTick)
                .putInt(Arguments.TO_TICK, toTick);
    }
}
