package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import java.nio.ByteBuffer;
import java.util.List;

/** The host's twin of {@code ht/gradients.cuh}. */
final class HostGradients extends HostHtStep {
    static final int TO_AGENTS = 0;
    static final int TO_SOURCES = 1;
    static final int COLLECT = 2;

    static final List<Fact> FACTS =
            List.of(new Fact("shunt::ht::kToSources", TO_SOURCES), new Fact("shunt::ht::kCollect", COLLECT));

    HostGradients(Binding binding, HtLayout scheme) {
        super(binding, scheme, scheme.geometry().plainRows());
    }

    @Override
    void work(ByteBuffer arguments) {
        switch (arguments.getInt(Arguments.FROM_TICK)) {
            case TO_AGENTS -> toAgents();
            case TO_SOURCES -> toSources();
            default -> collect();
        }
    }

    private void toAgents() {
        int end = plan.start(PlanLayout.ARRIVING, chunking.count());
        for (int visit = plan.start(PlanLayout.ARRIVING, 0); visit < end; visit++) {
            for (int k = 0; k < topK; k++) {
                if (plan.slot(visit, k) >= 0) {
                    HostMemory.putInt(stagedAt(plan.via(visit), visit, k), HostMemory.getInt(given(visit, k)));
                }
            }
        }
        binding.signals().raiseReady(epoch, operation, note);
    }

    private void toSources() {
        if (!binding.signals().awaitReady(epoch, operation)) {
            return;
        }
        for (int visit = 0; visit < plan.start(PlanLayout.CARRIED, chunking.count()); visit++) {
            for (int k = 0; k < topK && plan.stream(visit) != 0; k++) {
                HostMemory.putInt(boxed(outBox(plan.stream(visit)), plan.token(visit), k), bitsOfNode(visit, k));
            }
        }
        for (int stream = 1; stream < sources.length; stream++) {
            put(sources[stream], stream, node, 0, boxed(0, geometry.maxTokens(), 0));
        }
        tellOthers(sources, Signals.FILLED, 1);
    }

    // A repeated id's weight was added to its first entry's, so it has the same gradient.
    private void collect() {
        if (!binding.signals().awaitReady(epoch, operation) || !awaitOthers(forwarders, Signals.FILLED, 1)) {
            return;
        }
        for (int token = 0; token < batch; token++) {
            int visit = plan.visitOf(token);
            for (int k = 0; k < topK; k++) {
                int first = HostMemory.getShort(plan.origin(token, k) + PlanLayout.ORIGIN_FIRST);
                int far = nodeOf(plan.route(visit, first));
                int bits = far == node ? bitsOfNode(visit, first) : HostMemory.getInt(boxed(inBox(far), token, first));
                HostMemory.putInt(boxed(output, token, k), bits);
            }
        }
    }

    private long given(int visit, int k) {
        return geometry.isExpertMajor() ? entry(input, plan.slot(visit, k)) : boxed(input, plan.slot(visit, k), k);
    }

    private int bitsOfNode(int visit, int k) {
        int owner = plan.rankWithRow(visit, k);
        return owner < 0 ? 0 : HostMemory.getInt(owner == rank ? given(visit, k) : stagedAt(rank, visit, k));
    }

    private long stagedAt(int agent, int visit, int k) {
        return boxed(staged(agent, 0), plan.stream(visit) * geometry.maxTokens() + plan.token(visit), k);
    }

    private long boxed(long box, int row, int k) {
        return entry(box, (long) row * topK + k);
    }
}
