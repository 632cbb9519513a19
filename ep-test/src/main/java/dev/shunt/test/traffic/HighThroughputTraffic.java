package dev.shunt.test.traffic;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.kernels.internal.ht.HostMetadata;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.util.Arrays;
import java.util.BitSet;

/** A token crosses the network once for each node, and then goes from its forwarder there to each rank. */
public final class HighThroughputTraffic implements LinkTraffic {
    private final HtLayout layout;
    private final int rank;
    private final boolean twoSided;
    private final int batch;
    private final int rounds;
    private final int otherNodes;
    private final int localPeers;
    private final int internodeRanks;
    private long crossings;
    private long rankRows;
    private long expertRows;

    /**
     * Over a network that is {@code twoSided}, network buffers go whole. {@code mostTokens} is the largest batch of any
     * rank.
     */
    public HighThroughputTraffic(
            Geometry geometry, int rank, boolean oneDevice, boolean twoSided, int[][] routes, int mostTokens) {
        this.twoSided = twoSided;
        this.rank = rank;
        layout = HtLayout.of(geometry, oneDevice);
        batch = routes.length;
        rounds = (int) Sizes.ceilDiv(Math.max(1, mostTokens), layout.chunking().tokens());
        otherNodes = layout.forwarding().nodes() - 1;
        localPeers = layout.forwarding().localPeersOf(rank).length - 1;
        internodeRanks = geometry.ranks() - 1 - localPeers;
        Arrays.stream(routes).forEach(this::count);
    }

    private void count(int[] routes) {
        ForwardingTable forwarding = layout.forwarding();
        BitSet nodes = new BitSet();
        for (int route : routes) {
            int node = forwarding.nodeOf(Route.rank(route));
            nodes.set(node, node != forwarding.nodeOf(rank));
            if (Route.rank(route) != forwarding.forwarderOf(rank, node)) {
                expertRows++;
                rankRows += Route.leads(route) ? 1 : 0;
            }
        }
        crossings += nodes.cardinality();
    }

    /** Every rank that is not this one's forwarder reads its metadata from the one that is. */
    @Override
    public Bytes route() {
        long metadata = HostMetadata.of(layout).bytes(batch);
        long readers = (long) layout.geometry().ranks() - layout.forwarding().nodes();
        long intranode = readers * metadata
                + localPeers * (SignalLayout.INTRANODE_READY_BYTES + (otherNodes > 0 ? Long.BYTES : 0L));
        long internode = twoSided
                ? otherNodes * layout.staging().metadataBytes()
                : otherNodes * (metadata + Long.BYTES) + (long) internodeRanks * SignalLayout.INTERNODE_READY_BYTES;
        return Bytes.of(intranode, internode);
    }

    @Override
    public Bytes dispatch(RowPath path) {
        RowFormat rows = layout.geometry().dispatchRows();
        boolean direct = path == RowPath.DIRECT && layout.geometry().isExpertMajor();
        long repeated = direct ? (expertRows - rankRows) * rows.outputBytes() : 0;
        return withSignals(rankRows * rows.wireBytes() + repeated, rows);
    }

    @Override
    public Bytes combine(RowPath path) {
        Geometry geometry = layout.geometry();
        RowFormat partials = geometry.combineRows();
        long zeroCopyBytes = (geometry.isExpertMajor() ? expertRows : rankRows) * geometry.rowBytes();
        return withSignals(path == RowPath.WINDOW ? zeroCopyBytes : rankRows * partials.wireBytes(), partials);
    }

    // Each round is signalled as filled, and as drained.
    private Bytes withSignals(long intranodeRowBytes, RowFormat rows) {
        long signals = 2L * rounds * Long.BYTES;
        long intranode = intranodeRowBytes + localPeers * (SignalLayout.INTRANODE_READY_BYTES + Long.BYTES + signals);
        long internode = twoSided
                ? otherNodes * layout.slotBytes(rows) * layout.chunking().count()
                : crossings * rows.wireBytes()
                        + otherNodes * signals
                        + (long) internodeRanks * SignalLayout.INTERNODE_READY_BYTES;
        return Bytes.of(intranode, internode);
    }
}
