package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.Signals;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.HostRouter;
import dev.shunt.ep.kernels.internal.Route;
import dev.shunt.ep.kernels.internal.RowFormat;
import dev.shunt.ep.kernels.internal.RowPath;
import dev.shunt.ep.kernels.internal.Traffic;
import java.util.function.IntToLongFunction;

/** Every peer is reached directly. Routing travels with dispatch. */
public final class LowLatencyTraffic implements Traffic {
    private final Geometry geometry;
    private final int rank;
    private final boolean twoSided;
    private final long[] entries;
    private final long[] tokens;

    /** Over a network that is {@code twoSided}, mailboxes go whole. */
    public LowLatencyTraffic(Geometry geometry, int rank, boolean twoSided, long[][] ids) {
        this.geometry = geometry;
        this.rank = rank;
        this.twoSided = twoSided;
        entries = new long[geometry.ranks()];
        tokens = new long[geometry.ranks()];
        HostRouter router = new HostRouter(geometry);
        for (long[] token : ids) {
            router.resolve(token);
            for (int k = 0; k < token.length; k++) {
                int route = router.route(k);
                if (route != Route.NONE) {
                    entries[Route.rank(route)]++;
                    tokens[Route.rank(route)] += Route.leads(route) ? 1 : 0;
                }
            }
        }
    }

    @Override
    public Bytes route() {
        return Bytes.of(0, 0);
    }

    @Override
    public Bytes dispatch() {
        long counts = (long) geometry.rankBuckets() * Integer.BYTES;
        RowFormat rows = geometry.dispatchRows();
        return sum(rows, peer -> {
            long choices = isFar(peer) ? tokens[peer] * geometry.topK() : entries[peer];
            long list = counts + tokens[peer] * StagingLayout.LISTING.bytes() + choices * StagingLayout.CHOICE.bytes();
            return tokens[peer] * rows.wireBytes() + list + Long.BYTES;
        });
    }

    @Override
    public Bytes combine(RowPath path) {
        RowFormat shares = geometry.combineRows();
        if (path != RowPath.WINDOW) {
            return sum(shares, peer -> tokens[peer] * shares.wireBytes());
        }
        long[] rows = geometry.isExpertMajor() ? entries : tokens;
        return sum(shares, peer -> rows[peer] * (geometry.rowBytes() + Integer.BYTES) + Long.BYTES);
    }

    private Bytes sum(RowFormat rows, IntToLongFunction bytesWith) {
        long mailbox = StagingLayout.of(geometry).usedMailboxBytes(geometry, rows);
        long near = 0;
        long far = 0;
        for (int peer = 0; peer < geometry.ranks(); peer++) {
            if (isFar(peer)) {
                far += twoSided ? mailbox : bytesWith.applyAsLong(peer) + Signals.FAR_READY_BYTES;
            } else if (peer != rank) {
                near += bytesWith.applyAsLong(peer) + Signals.NEAR_READY_BYTES;
            }
        }
        return Bytes.of(near, far);
    }

    private boolean isFar(int peer) {
        return !geometry.nodeOfRank().get(peer).equals(geometry.nodeOfRank().get(rank));
    }
}
