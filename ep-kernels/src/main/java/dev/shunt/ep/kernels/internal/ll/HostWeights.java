package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** The host half of {@code ll/weights.cuh}. */
final class HostWeights implements Consumer<ByteBuffer> {
    private final HostLaneStep step;
    private final HostHandleMemory kept;
    private final HostHandleMemory given;
    private final int topK;
    private final boolean signalsWeights;

    HostWeights(LaneBinding lane) {
        Geometry geometry = lane.base().geometry();
        step = new HostLaneStep(lane, geometry.plainRows());
        kept = step.kept;
        given = new HostHandleMemory(geometry, lane.base().kept());
        given.useGivenWeights(true);
        topK = geometry.topK();
        signalsWeights = geometry.nodes() > 1 || geometry.config().masking();
    }

    @Override
    public void accept(ByteBuffer arguments) {
        if (!step.open(arguments, false)) {
            return;
        }
        if (step.sends) {
            send(arguments);
        }
        if (step.completes && step.passMaskBarrier() && step.awaitHeaders()) {
            receive();
        }
    }

    private void send(ByteBuffer arguments) {
        step.sendHeaders(0);
        for (int token = 0; token < step.batch; token++) {
            for (int k = 0; k < topK; k++) {
                float weight = Arguments.TOP_K.weight(arguments, (long) token * topK + k);
                int first = kept.first(token, k);
                given.setWeight(token, first, first == k ? weight : given.weight(token, first) + weight);
            }
            for (int k = 0; k < topK; k++) {
                sendEntry(token, k);
            }
        }
        if (!signalsWeights) {
            return;
        }
        for (int peer = 0; peer < step.ranks; peer++) {
            if (step.sendsInternode(peer)) {
                long buffer = step.routingFor(peer);
                step.put(peer, wordIn(buffer, 0, 0), wordIn(buffer, step.batch, 0));
            }
        }
        step.signalRows();
    }

    private void sendEntry(int token, int k) {
        int peer = Route.rank(kept.route(token, k));
        if (kept.route(token, k) != Route.NONE && !step.signals.isAbsent(peer)) {
            int number = step.signals.isInternode(peer) ? kept.slot(token, k) : token;
            step.sendWord(wordIn(step.routingFor(peer), number, k), Float.floatToRawIntBits(given.weight(token, k)));
        }
    }

    private void receive() {
        for (int arrival = 0; arrival < kept.summary(HandleLayout.SUMMARY_ARRIVALS); arrival++) {
            int source = kept.sourceOf(arrival);
            for (int k = 0; k < topK; k++) {
                int slot = kept.outputSlot(arrival, k);
                boolean comes = slot >= 0 && !step.signals.isAbsent(source);
                long word = wordIn(step.routingFrom(source), kept.tokenOf(arrival), k);
                if (comes && !step.awaitWord(source, word)) {
                    return;
                }
                given.setOutput(arrival, k, slot, comes ? HostMemory.getFloat(word) : 0);
            }
        }
    }

    private long wordIn(long routing, int token, int k) {
        return routing + ((long) token * topK + k) * Long.BYTES;
    }
}
