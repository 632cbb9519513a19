package dev.shunt.test.traffic;

import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.ll.BufferLayout;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import java.util.Arrays;
import java.util.function.IntToLongFunction;

/** Every peer is reached directly. Routing travels with dispatch. */
public final class LowLatencyTraffic implements LinkTraffic {
    private final Geometry geometry;
    private final BufferLayout layout;
    private final int rank;
    private final boolean twoSided;
    private final long[] entries;
    private final long[] tokens;

    /** Over a network that is {@code twoSided}, network buffers go whole. */
    public LowLatencyTraffic(Geometry geometry, int rank, boolean twoSided, int[][] routes) {
        this.geometry = geometry;
        layout = BufferLayout.of(geometry);
        this.rank = rank;
        this.twoSided = twoSided;
        entries = new long[geometry.ranks()];
        tokens = new long[geometry.ranks()];
        Arrays.stream(routes).flatMapToInt(Arrays::stream).forEach(route -> {
            entries[Route.rank(route)]++;
            tokens[Route.rank(route)] += Route.leads(route) ? 1 : 0;
        });
    }

    @Override
    public Bytes route() {
        return Bytes.of(0, 0);
    }

    @Override
    public Bytes dispatch(RowPath path) {
        RowFormat format = geometry.dispatchRows();
        boolean direct = path == RowPath.DIRECT && geometry.isExpertMajor();
        long counts = (long) geometry.rankBuckets() * (direct ? geometry.ranks() : 1) * Long.BYTES;
        return sum(format, path, peer -> {
            long routing = isInternode(peer)
                    ? layout.networkRowsOffset()
                            - layout.countsOffset()
                            + BufferLayout.recordsBytes(geometry, tokens[peer])
                    : counts + (tokens[peer] + entries[peer]) * BufferLayout.PAIR_BYTES;
            long repeated = direct ? (entries[peer] - tokens[peer]) * format.outputBytes() : 0;
            return routing + tokens[peer] * format.wireBytes() + repeated;
        });
    }

    @Override
    public Bytes combine(RowPath path) {
        RowFormat format = geometry.combineRows();
        if (path != RowPath.WINDOW) {
            return sum(format, path, peer -> tokens[peer] * format.wireBytes());
        }
        long rowBytes = geometry.rowBytes();
        return sum(
                format,
                path,
                peer -> geometry.isExpertMajor() ? entries[peer] * (rowBytes + Long.BYTES) : tokens[peer] * rowBytes);
    }

    /** Adds each peer's header and signals. */
    private Bytes sum(RowFormat format, RowPath path, IntToLongFunction bytesWith) {
        int signals = path == RowPath.MARKED ? 0 : path == RowPath.WINDOW ? 2 : 1;
        long intranode = 0;
        long internode = 0;
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (isInternode(peer) && twoSided) {
                internode += layout.usedNetworkBytes(geometry, format);
            } else if (isInternode(peer)) {
                internode += bytesWith.applyAsLong(peer) + Long.BYTES;
            } else if (peer != rank) {
                intranode += bytesWith.applyAsLong(peer) + BufferLayout.PAIR_BYTES + (long) signals * Long.BYTES;
            }
        }
        return Bytes.of(intranode, internode);
    }

    private boolean isInternode(int peer) {
        return !geometry.nodeOfRank().get(peer).equals(geometry.nodeOfRank().get(rank));
    }
}
