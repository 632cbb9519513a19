package dev.shunt.test.traffic;

import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.host.HostRouter;
import dev.shunt.ep.kernels.internal.ht.ForwardingTable;
import dev.shunt.ep.kernels.internal.ht.HostMetadata;
import dev.shunt.ep.kernels.internal.ht.HtLayout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.util.BitSet;
import java.util.stream.IntStream;

/** A token crosses the network once for each node, and then goes from its agent there to each rank. */
public final class HighThroughputTraffic implements LinkTraffic {
    private final HtLayout scheme;
    private final int rank;
    private final boolean twoSided;
    private final int batch;
    private final int rounds;
    private final int farNodes;
    private final int neighbours;
    private final int farRanks;
    private long crossings;
    private long rankVisits;
    private long expertVisits;

    /** Over a network that is {@code twoSided}, boxes go whole. {@code mostTokens} is the largest batch of any rank. */
    public HighThroughputTraffic(
            Geometry geometry, int rank, boolean oneDevice, boolean twoSided, long[][] ids, int mostTokens) {
        this.twoSided = twoSided;
        this.rank = rank;
        scheme = HtLayout.of(geometry, oneDevice);
        batch = ids.length;
        rounds = (int) Sizes.ceilDiv(Math.max(1, mostTokens), scheme.chunking().tokens());
        farNodes = scheme.rails().nodes() - 1;
        neighbours = scheme.rails().neighboursOf(rank).length - 1;
        farRanks = geometry.ranks() - 1 - neighbours;
        HostRouter router = new HostRouter(geometry);
        for (long[] token : ids) {
            router.resolve(token);
            count(IntStream.range(0, token.length)
                    .map(router::route)
                    .filter(route -> route != Route.NONE)
                    .toArray());
        }
    }

    private void count(int[] routes) {
        ForwardingTable rails = scheme.rails();
        BitSet nodes = new BitSet();
        for (int route : routes) {
            int node = rails.nodeOf(Route.rank(route));
            nodes.set(node, node != rails.nodeOf(rank));
            if (Route.rank(route) != rails.agentOf(rank, node)) {
                expertVisits++;
                rankVisits += Route.leads(route) ? 1 : 0;
            }
        }
        crossings += nodes.cardinality();
    }

    /** Every rank that is not this one's agent reads its manifest from the one that is. */
    @Override
    public Bytes route() {
        long manifest = HostMetadata.of(scheme).bytes(batch);
        long readers = (long) scheme.geometry().ranks() - scheme.rails().nodes();
        long near = readers * manifest + neighbours * (Signals.NEAR_READY_BYTES + (farNodes > 0 ? Long.BYTES : 0L));
        long far = twoSided
                ? farNodes * scheme.staging().manifestBytes()
                : farNodes * (manifest + Long.BYTES) + (long) farRanks * Signals.FAR_READY_BYTES;
        return Bytes.of(near, far);
    }

    @Override
    public Bytes dispatch(RowPath path) {
        RowFormat rows = scheme.geometry().dispatchRows();
        return withSignals(rankVisits * rows.wireBytes(), rows);
    }

    @Override
    public Bytes combine(RowPath path) {
        Geometry geometry = scheme.geometry();
        RowFormat shares = geometry.combineRows();
        long lentBytes = (geometry.isExpertMajor() ? expertVisits : rankVisits) * geometry.rowBytes();
        return withSignals(path == RowPath.WINDOW ? lentBytes : rankVisits * shares.wireBytes(), shares);
    }

    // Each round is signalled as filled, and as drained.
    private Bytes withSignals(long nearRowBytes, RowFormat rows) {
        long signals = 2L * rounds * Long.BYTES;
        long near = nearRowBytes + neighbours * (Signals.NEAR_READY_BYTES + Long.BYTES + signals);
        long far = twoSided
                ? farNodes * scheme.slotBytes(rows) * scheme.chunking().count()
                : crossings * rows.wireBytes() + farNodes * signals + (long) farRanks * Signals.FAR_READY_BYTES;
        return Bytes.of(near, far);
    }
}
