package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;

/** Counts the bytes that one rank's tokens put on links, payload and headers, exactly as the kernels move them. */
public final class Traffic {
    private final Geometry geometry;
    private final int peers;
    private long remoteEntries;
    private long remoteShares;

    public Traffic(Geometry geometry, int rank, long[][] ids) {
        this.geometry = geometry;
        peers = geometry.ranks() - 1;
        HostRouter router = new HostRouter(geometry);
        int[] routes = new int[geometry.topK()];
        for (long[] token : ids) {
            router.resolve(token, new float[token.length], routes);
            for (int route : routes) {
                if (route != Route.NONE && Route.rank(route) != rank) {
                    remoteEntries++;
                    remoteShares += Route.leads(route) ? 1 : 0;
                }
            }
        }
    }

    public long dispatchBytes() {
        long counts = (long) peers * geometry.rankBuckets() * Integer.BYTES;
        long lists = remoteShares * StagingLayout.LISTING.bytes() + remoteEntries * StagingLayout.CHOICE.bytes();
        return remoteShares * geometry.rowBytes() + counts + lists + readyBytes() + signalBytes();
    }

    public long combineBytes(boolean lent) {
        if (!lent) {
            return remoteShares * geometry.rowBytes() + readyBytes();
        }
        long rows = geometry.isExpertMajor() ? remoteEntries : remoteShares;
        return rows * (geometry.rowBytes() + Integer.BYTES) + readyBytes() + signalBytes();
    }

    private long signalBytes() {
        return (long) peers * Long.BYTES;
    }

    private long readyBytes() {
        return (long) peers * Signals.readyBytes();
    }
}
