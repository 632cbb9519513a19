package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.signal.OperationSkipping;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.host.HostStep;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.ht.layout.StagingLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.nio.ByteBuffer;

/** What the host's high-throughput kernels share. The device half is {@code ht/step.cuh}. */
abstract class HostHtStep extends HostStep {
    final HtLayout layout;
    final ForwardingTable forwarding;
    final Chunking chunking;
    final StagingLayout staging;
    final HostPlan plan;
    final int node;
    final int[] localPeers;
    final int[] forwarders;
    final int[] channelsThere;
    final int[] sources;
    final HostForwarding paths;
    private final boolean masks;

    // Of the operation in progress.
    long input;
    long output;
    int batch;

    HostHtStep(Binding binding, HtLayout layout, RowFormat format) {
        super(binding, format);
        this.layout = layout;
        forwarding = layout.forwarding();
        chunking = layout.chunking();
        staging = layout.staging();
        plan = new HostPlan(binding.kept(), layout.plan(), chunking, topK);
        node = forwarding.nodeOf(rank);
        localPeers = forwarding.localPeersOf(rank);
        masks = geometry.config().masking();
        paths = new HostForwarding(forwarding, rank, geometry.ranks());
        forwarders = paths.forwarders;
        channelsThere = forwarding.channelsOf(rank);
        sources = paths.sources;
    }

    abstract void work(ByteBuffer arguments);

    /** Whether it needs what {@code route} has worked out. */
    boolean usesPlan() {
        return true;
    }

    /** Runs instead after a failure, and in an operation that is being skipped. */
    void giveUp(ByteBuffer arguments) {}

    @Override
    protected final void run(ByteBuffer arguments) {
        input = Arguments.TENSORS.input(arguments);
        output = Arguments.TENSORS.output(arguments);
        batch = arguments.getInt(Arguments.BATCH);
        if (binding.guard().hasFailed() || skips()) {
            giveUp(arguments);
        } else {
            work(arguments);
        }
    }

    private boolean skips() {
        OperationSkipping skipping = signals.skipping();
        if (skipping == null) {
            return false;
        }
        long planned = HostMemory.getLong(plan.summary(PlanLayout.PLAN_VIEW));
        boolean skips = skipping.isSkipping() || (usesPlan() && (planned == 0 || planned != skipping.view()));
        for (int peer : localPeers) {
            skips |= !isAbsent(peer) && signals.peek(SignalLayout.DONE, peer) > OperationSkipping.barrierAfter(epoch);
        }
        skipping.setSkipping(skips);
        paths.follow(skipping.view(), signals);
        return skips;
    }

    /** The column of staging for what a local peer sends back: with masking its own, and otherwise the usual one. */
    final int columnFor(int writer, int usual) {
        return masks ? forwarding.columnOf(writer) : usual;
    }

    /** The network buffer in which a source gets what this rank sends back on a channel. */
    final int returnBuffer(int channel) {
        return masks && !isAbsent(sources[channel]) ? channelsThere[forwarding.nodeOf(sources[channel])] : node;
    }

    /** What this rank's forwarder on another node has sent back. */
    final long returnedFrom(int other) {
        return netReceiveBuffer(masks ? paths.channelHere[forwarders[other]] : other);
    }

    /** The node of a route; this one if there is no route. */
    final int nodeOf(int route) {
        return route == Route.NONE ? node : forwarding.nodeOf(Route.rank(route));
    }

    /** A token's first top-k record that is routed to a node, or -1. */
    final int firstEntryOn(int target, int record) {
        for (int k = 0; k < topK; k++) {
            if (plan.route(record, k) != Route.NONE && nodeOf(plan.route(record, k)) == target) {
                return k;
            }
        }
        return -1;
    }

    final long netReceiveBuffer(int index) {
        return binding.regionAddress() + half() + layout.netReceiveOffset(index);
    }

    final long netSendBuffer(int index) {
        return binding.regionAddress() + half() + layout.netSendOffset(index);
    }

    /**
     * Copies part of a network buffer of this rank's to the same part of an internode peer's, and says that
     * {@code rounds} are filled.
     */
    final void put(int peer, int fromBuffer, int toBuffer, long offset, long bytes, int rounds) {
        if (isAbsent(peer)) {
            return;
        }
        long there = half() + layout.netReceiveOffset(toBuffer) + offset;
        long here = half() + layout.netSendOffset(fromBuffer) + offset;
        Command put = signals.commandTo(peer).put(binding.regionId(), there, here, bytes);
        signals.putAndRaiseRounds(put, SignalLayout.FILLED, epoch, operation, rounds);
    }

    /** Sends the start of its first network buffer to its forwarder on each other node, and says so. */
    final void putToForwarders(long bytes) {
        for (int internode = 0; internode < forwarders.length; internode++) {
            if (internode != node) {
                put(forwarders[internode], 0, channelsThere[internode], 0, bytes, 1);
            }
        }
    }

    final int receivedRows() {
        return Math.min(HostMemory.getInt(plan.summary(PlanLayout.SUMMARY_TOTAL)), geometry.rowLimit());
    }

    /** False, with the fault reported, if a graph has been replayed on routing that its tensors do not fit. */
    final boolean fitsPlan(int rows) {
        int planned = HostMemory.getInt(plan.summary(PlanLayout.SUMMARY_BATCH));
        if (planned == batch && receivedRows() <= rows) {
            return true;
        }
        binding.guard().fail(new Fault(Fault.Kind.MISFIT, operation, planned, rows, receivedRows()));
        return false;
    }

    final void tell(int peer, int signal, int rounds) {
        signals.raiseRounds(signal, epoch, operation, peer, rounds);
    }

    final void tellOthers(int[] ranks, int signal, int rounds) {
        for (int peer : ranks) {
            if (peer != rank) {
                tell(peer, signal, rounds);
            }
        }
    }

    /** A host kernel is one thread, so it never waits for itself. False on failure. */
    final boolean awaitOthers(int[] ranks, int signal, int rounds) {
        for (int peer : ranks) {
            if (peer != rank && !signals.awaitRounds(signal, epoch, operation, peer, rounds)) {
                return false;
            }
        }
        return true;
    }

    private long half() {
        return (epoch & 1) * binding.regionHalfBytes();
    }
}
