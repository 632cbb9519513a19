package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** The host kernel of {@code ht/weights.cuh}. */
final class HostWeights extends HostHtStep {
    static final int SHARE = 0;
    static final int RELAY = 1;
    static final int COLLECT = 2;
    static final List<Fact> FACTS =
            List.of(new Fact("shunt::ht::kRelayWeights", RELAY), new Fact("shunt::ht::kCollectWeights", COLLECT));

    HostWeights(Binding binding, HtLayout layout) {
        super(binding, layout, layout.geometry().plainRows());
    }

    @Override
    void work(ByteBuffer arguments) {
        if (!fitsPlan(arguments.getInt(Arguments.ROWS))) {
            return;
        }
        switch (arguments.getInt(Arguments.FROM_TICK)) {
            case SHARE -> share(arguments);
            case RELAY -> relay();
            default -> collect(arguments.getLong(Arguments.GIVEN_WEIGHTS));
        }
    }

    private void share(ByteBuffer arguments) {
        for (int token = 0; token < batch; token++) {
            for (int k = 0; k < topK; k++) {
                int first = HostMemory.getShort(plan.origin(token, k) + PlanLayout.ORIGIN_FIRST);
                long sum = weightAt(rank, 0, token, first);
                float weight = Arguments.TOP_K.weight(arguments, (long) token * topK + k);
                HostMemory.putFloat(sum, first == k ? weight : HostMemory.getFloat(sum) + weight);
            }
        }
        signals.raiseReady(epoch, operation, header);
        if (layout.multiNode()) {
            HostMemory.copy(weightAt(rank, 0, 0, 0), netSendBuffer(0), bytesOf(batch));
            putToForwarders(bytesOf(batch));
        }
    }

    private void relay() {
        if (!signals.awaitReady(epoch, operation) || !awaitOthers(sources, SignalLayout.FILLED, 1)) {
            return;
        }
        for (int channel = 1; channel < sources.length; channel++) {
            if (!isAbsent(sources[channel])) {
                HostMemory.copy(
                        netReceiveBuffer(channel), weightAt(rank, channel, 0, 0), bytesOf(geometry.maxTokens()));
            }
        }
        tellOthers(localPeers, SignalLayout.FILLED, 1);
    }

    private void collect(long given) {
        if (!(layout.multiNode()
                ? awaitOthers(localPeers, SignalLayout.FILLED, 1)
                : signals.awaitReady(epoch, operation))) {
            return;
        }
        for (int record = 0; record < plan.start(PlanLayout.ARRIVING, chunking.count()); record++) {
            int forwarder = record < plan.start(PlanLayout.ARRIVING, 0) ? rank : plan.via(record);
            for (int k = 0; k < topK; k++) {
                if (plan.slot(record, k) >= 0) {
                    long weight = weightAt(forwarder, plan.channel(record), plan.token(record), k);
                    HostMemory.putInt(entry(given, (long) record * topK + k), HostMemory.getInt(weight));
                }
            }
        }
    }

    private long weightAt(int forwarder, int channel, int token, int k) {
        return entry(
                staged(forwarder, columnFor(forwarder, 0) * staging.columnBytes() + channel * staging.metadataBytes()),
                (long) token * topK + k);
    }

    private long bytesOf(int tokens) {
        return (long) tokens * topK * Float.BYTES;
    }
}
