package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.host.HostReduce;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** The host kernel of {@code ht/combine.cuh}. */
final class HostCombine extends HostPipeline {
    private final HostReduce reduce;
    private final int[] netBuffersAtSources;
    private boolean weighted;
    private long givenWeights;

    HostCombine(Binding binding, HtLayout layout, RowFormat format, boolean extended) {
        super(binding, layout, format);
        reduce = new HostReduce(format, topK, extended);
        netBuffersAtSources = new int[sources.length];
    }

    @Override
    boolean turn(ByteBuffer arguments, int stage, int round) {
        weighted = arguments.getInt(Arguments.WEIGHTED) != 0;
        givenWeights = arguments.getLong(Arguments.GIVEN_WEIGHTS);
        return switch (stage) {
            case 0 -> pushPartials(round);
            case 1 -> sumNode(arguments, round);
            default -> sumNodes(arguments, round);
        };
    }

    private boolean pushPartials(int round) {
        if (!awaitSlot(localPeers, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.ARRIVING, round + 1);
        for (int record = plan.start(PlanLayout.ARRIVING, round);
                record < end && !TransferFlags.isZeroCopy(header);
                record++) {
            int leader = leaderOn(rank, record);
            if (leader >= 0) {
                addRows(record, rank, input);
                reduce.sendPartial(stagedRow(
                        plan.via(record), columnFor(rank, Route.partial(plan.route(record, leader))), record));
            }
        }
        tellOthers(localPeers, SignalLayout.FILLED, round + 1);
        return true;
    }

    private boolean sumNode(ByteBuffer arguments, int round) {
        if (!awaitOthers(localPeers, SignalLayout.FILLED, round + 1) || !awaitSlot(sources, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.CARRIED, round + 1);
        for (int record = plan.start(PlanLayout.CARRIED, round); record < end; record++) {
            for (int localPeer : localPeers) {
                addPartialOf(localPeer, record);
            }
            if (plan.channel(record) != 0) {
                reduce.sendSum(netSendBuffer(plan.channel(record)) + packed(round, plan.via(record)));
            } else if (layout.multiNode()) {
                reduce.sendSum(nodeSum(round, plan.token(record)));
            } else {
                reduce.sumInto(Arguments.TENSORS, arguments, plan.token(record));
            }
        }
        tellOthers(localPeers, SignalLayout.DRAINED, round + 1);
        for (int channel = 0; channel < sources.length; channel++) {
            netBuffersAtSources[channel] = returnBuffer(channel);
        }
        send(sources, netBuffersAtSources, layout.plan().imported(), round);
        return true;
    }

    private boolean sumNodes(ByteBuffer arguments, int round) {
        if (!awaitOthers(forwarders, SignalLayout.FILLED, round + 1)) {
            return false;
        }
        int first = plan.start(PlanLayout.CARRIED, round);
        for (int record = first; record < first + chunking.tokensIn(round, batch); record++) {
            int token = plan.token(record);
            for (int internode = 0; internode < forwarders.length; internode++) {
                int k = firstEntryOn(internode, record);
                if (k >= 0) {
                    reduce.addSent(
                            internode == node
                                    ? nodeSum(round, token)
                                    : returnedFrom(internode) + packed(round, plan.position(token, k)));
                }
            }
            reduce.sumInto(Arguments.TENSORS, arguments, token);
        }
        tellOthers(forwarders, SignalLayout.DRAINED, round + 1);
        return true;
    }

    private void addPartialOf(int localPeer, int record) {
        int leader = leaderOn(localPeer, record);
        if (leader < 0) {
            return;
        }
        if (localPeer == rank || TransferFlags.isZeroCopy(headerFrom(localPeer))) {
            addRows(record, localPeer, localPeer == rank ? input : resolve(localPeer, headerFrom(localPeer)));
            reduce.endPartial();
        } else {
            reduce.addSent(stagedRow(rank, columnFor(localPeer, Route.partial(plan.route(record, leader))), record));
        }
    }

    private void addRows(int record, int owner, long rows) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(record, k) == owner && (geometry.isExpertMajor() || plan.leads(record, k))) {
                reduce.add(rowOf(rows, plan.slot(record, k)), weighted ? weightOf(record, k) : 1);
            }
        }
    }

    private float weightOf(int record, int k) {
        return givenWeights == 0
                ? plan.weight(record, k)
                : HostMemory.getFloat(entry(givenWeights, (long) record * topK + k));
    }

    /** The first top-k record that has a row on a rank, or -1. */
    private int leaderOn(int owner, int record) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(record, k) == owner) {
                return k;
            }
        }
        return -1;
    }

    // Where the sum over this rank's own node waits for the others.
    private long nodeSum(int round, int token) {
        return staged(rank, staging.nodeSumsOffset() + packed(round, token % chunking.tokens()));
    }

    private long rowOf(long rows, int index) {
        return rows + (long) index * rowBytes;
    }
}
