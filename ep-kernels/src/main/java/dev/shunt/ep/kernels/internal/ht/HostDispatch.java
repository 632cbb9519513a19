package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.TransferFlags;
import dev.shunt.ep.kernels.internal.host.HostScatter;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** The host kernel of {@code ht/dispatch.cuh}. */
final class HostDispatch extends HostPipeline {
    private final int localExperts;
    private final HostScatter scatter;

    HostDispatch(Binding binding, HtLayout layout, RowFormat format) {
        super(binding, layout, format);
        scatter = new HostScatter(format, Arguments.TENSORS);
        localExperts = geometry.localExperts(rank);
    }

    @Override
    boolean turn(ByteBuffer arguments, int stage, int round) {
        scatter.begin(arguments);
        return switch (layout.multiNode() ? stage : stage + 1) {
            case 0 -> export(round);
            case 1 -> publish(arguments, round);
            default -> gather(arguments, round);
        };
    }

    private boolean export(int round) {
        if (!awaitSlot(forwarders, round)) {
            return false;
        }
        int first = plan.start(PlanLayout.CARRIED, round);
        for (int record = first; record < first + chunking.tokensIn(round, batch); record++) {
            int token = plan.token(record);
            scatter.fromToken(token);
            for (int k = 0; k < topK; k++) {
                int internode = nodeOf(plan.route(record, k));
                if (internode != node && firstEntryOn(internode, record) == k) {
                    scatter.toWire(netSendBuffer(internode) + packed(round, plan.position(token, k)));
                }
            }
        }
        send(forwarders, channelsThere, layout.plan().exported(), round);
        return true;
    }

    private boolean publish(ByteBuffer arguments, int round) {
        if (!awaitOthers(sources, SignalLayout.FILLED, round + 1) || !awaitSlot(localPeers, round)) {
            return false;
        }
        int end = plan.start(PlanLayout.CARRIED, round + 1);
        for (int record = plan.start(PlanLayout.CARRIED, round); record < end; record++) {
            int channel = plan.channel(record);
            if (channel == 0) {
                scatter.fromToken(plan.token(record));
            } else {
                scatter.fromWire(netReceiveBuffer(channel) + packed(round, plan.via(record)));
            }
            receive(arguments, record, true);
            if (channel != 0 || !TransferFlags.isZeroCopy(header)) {
                passOn(record);
            }
        }
        tellOthers(localPeers, SignalLayout.FILLED, round + 1);
        tellOthers(sources, SignalLayout.DRAINED, round + 1);
        return true;
    }

    private void passOn(int record) {
        boolean inSendBuffer = false;
        for (int k = 0; k < topK; k++) {
            int target = plan.rankWithRow(record, k);
            boolean leads = plan.leads(record, k);
            if (target == rank || !(leads || (geometry.isExpertMajor() && target >= 0))) {
                continue;
            }
            if (isDelivered(rank, target)) {
                long offered = resolve(target, signals.offerFrom(target, epoch));
                scatter.toPeer(offered, plan.slot(record, k), stagedFor(rank, target, record));
            } else if (leads && (TransferFlags.isPushed(header) || !inSendBuffer)) {
                scatter.toWire(stagedFor(rank, target, record));
                inSendBuffer = true;
            }
        }
    }

    private boolean gather(ByteBuffer arguments, int round) {
        if (!awaitOthers(localPeers, SignalLayout.FILLED, round + 1)) {
            return false;
        }
        int end = plan.start(PlanLayout.ARRIVING, round + 1);
        for (int record = plan.start(PlanLayout.ARRIVING, round); record < end; record++) {
            int forwarder = plan.via(record);
            if (plan.channel(record) == 0 && TransferFlags.isZeroCopy(headerFrom(forwarder))) {
                scatter.fromPeerInput(
                        resolve(forwarder, headerFrom(forwarder)), zeroCopyScales(forwarder), plan.token(record));
            } else {
                scatter.fromWire(stagedFor(forwarder, rank, record));
            }
            receive(arguments, record, !isDelivered(forwarder, rank));
        }
        tellOthers(localPeers, SignalLayout.DRAINED, round + 1);
        return true;
    }

    /** Whether a forwarder writes straight into the output of a local peer. */
    private boolean isDelivered(int forwarder, int target) {
        return TransferFlags.isDirect(headerFrom(forwarder)) && offersOutput(target);
    }

    private long stagedFor(int forwarder, int target, int record) {
        int column = forwarding.columnOf(forwarder);
        return stagedRow(TransferFlags.isPushed(headerFrom(forwarder)) ? target : forwarder, column, record);
    }

    /** Fills this rank's slots for a token. A forwarder may have written the row already. */
    private void receive(ByteBuffer arguments, int record, boolean needsRow) {
        for (int k = 0; k < topK; k++) {
            if (plan.rankWithRow(record, k) != rank || !(geometry.isExpertMajor() || plan.leads(record, k))) {
                continue;
            }
            int slot = plan.slot(record, k);
            if (needsRow) {
                scatter.toSlot(slot);
            } else {
                scatter.scalesToSlot(slot);
            }
            if (geometry.isExpertMajor()) {
                Arguments.RECEIVED_TOP_K.write(
                        arguments, slot, Route.localExpert(plan.route(record, k)), plan.weight(record, k));
            } else {
                writeFlatTopK(arguments, record, slot);
            }
        }
    }

    private void writeFlatTopK(ByteBuffer arguments, int record, long slot) {
        for (int k = 0; k < topK; k++) {
            boolean here = plan.rankWithRow(record, k) == rank;
            int expert = here ? Route.localExpert(plan.route(record, k)) : -1;
            Arguments.RECEIVED_TOP_K.write(arguments, slot * topK + k, expert, here ? plan.weight(record, k) : 0);
        }
    }

    /** Fills what no token does: the padding of each expert's rows, and the ids past the total. */
    @Override
    void finish(ByteBuffer arguments) {
        if (!geometry.isExpertMajor()) {
            long entries = (long) arguments.getInt(Arguments.ROWS) * topK;
            for (long index = (long) receivedRows() * topK; index < entries; index++) {
                Arguments.RECEIVED_TOP_K.write(arguments, index, -1, 0);
            }
            return;
        }
        for (int slot = receivedRows();
                Arguments.RECEIVED_TOP_K.hasIds(arguments) && slot < arguments.getInt(Arguments.ROWS);
                slot++) {
            Arguments.RECEIVED_TOP_K.writeId(arguments, slot, -1);
        }
        PlanLayout planLayout = layout.plan();
        for (int expert = 0; expert < localExperts; expert++) {
            int offset = HostMemory.getInt(plan.word(planLayout.offsets(), expert));
            int end = offset + HostMemory.getInt(plan.word(planLayout.paddedCounts(), expert));
            for (int slot = offset + HostMemory.getInt(plan.word(planLayout.counts(), expert)); slot < end; slot++) {
                scatter.clear(slot);
                Arguments.RECEIVED_TOP_K.write(arguments, slot, -1, 0);
            }
        }
    }
}
