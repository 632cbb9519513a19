package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** The host kernel of {@code ht/gradients.cuh}. */
final class HostGradients extends HostHtStep {
    static final int TO_FORWARDERS = 0;
    static final int TO_SOURCES = 1;
    static final int COLLECT = 2;

    static final List<Fact> FACTS =
            List.of(new Fact("shunt::ht::kToSources", TO_SOURCES), new Fact("shunt::ht::kCollect", COLLECT));

    HostGradients(Binding binding, HtLayout layout) {
        super(binding, layout, layout.geometry().plainRows());
    }

    @Override
    void work(ByteBuffer arguments) {
        switch (arguments.getInt(Arguments.FROM_TICK)) {
            case TO_FORWARDERS -> toForwarders();
            case TO_SOURCES -> toSources();
            default -> collect();
        }
    }

    private void toForwarders() {
        int end = plan.start(PlanLayout.ARRIVING, chunking.count());
        for (int record = plan.start(PlanLayout.ARRIVING, 0); record < end; record++) {
            for (int k = 0; k < topK; k++) {
                if (plan.slot(record, k) >= 0) {
                    HostMemory.putInt(stagedAt(plan.via(record), rank, record, k), HostMemory.getInt(given(record, k)));
                }
            }
        }
        signals.raiseReady(epoch, operation, header);
    }

    private void toSources() {
        if (!signals.awaitReady(epoch, operation)) {
            return;
        }
        for (int record = 0; record < plan.start(PlanLayout.CARRIED, chunking.count()); record++) {
            for (int k = 0; k < topK && plan.channel(record) != 0; k++) {
                HostMemory.putInt(
                        boxed(netSendBuffer(plan.channel(record)), plan.token(record), k), bitsOfNode(record, k));
            }
        }
        for (int channel = 1; channel < sources.length; channel++) {
            put(sources[channel], channel, returnBuffer(channel), 0, boxed(0, geometry.maxTokens(), 0), 1);
        }
    }

    // A repeated id's weight was added to its first entry's, so it has the same gradient.
    private void collect() {
        if (!signals.awaitReady(epoch, operation) || !awaitOthers(forwarders, SignalLayout.FILLED, 1)) {
            return;
        }
        for (int token = 0; token < batch; token++) {
            int record = plan.recordOf(token);
            for (int k = 0; k < topK; k++) {
                int first = HostMemory.getShort(plan.origin(token, k) + PlanLayout.ORIGIN_FIRST);
                int internode = nodeOf(plan.route(record, first));
                int bits = internode == node
                        ? bitsOfNode(record, first)
                        : HostMemory.getInt(boxed(returnedFrom(internode), token, first));
                HostMemory.putInt(boxed(output, token, k), bits);
            }
        }
    }

    private long given(int record, int k) {
        return geometry.isExpertMajor() ? entry(input, plan.slot(record, k)) : boxed(input, plan.slot(record, k), k);
    }

    private int bitsOfNode(int record, int k) {
        int owner = plan.rankWithRow(record, k);
        return owner < 0 ? 0 : HostMemory.getInt(owner == rank ? given(record, k) : stagedAt(rank, owner, record, k));
    }

    private long stagedAt(int forwarder, int writer, int record, int k) {
        return boxed(
                staged(forwarder, columnFor(writer, 0) * staging.columnBytes()),
                plan.channel(record) * geometry.maxTokens() + plan.token(record),
                k);
    }

    private long boxed(long netBuffer, int row, int k) {
        return entry(netBuffer, (long) row * topK + k);
    }
}
