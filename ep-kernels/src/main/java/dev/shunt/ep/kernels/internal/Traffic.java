package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;

/** Counts the bytes that one rank's tokens put on the link to each peer, payload and headers, as kernels move them. */
public final class Traffic {
    /** How a peer is reached. */
    public enum Way {
        MAPPED,
        PUT,
        FULL_MAILBOX
    }

    private final Geometry geometry;
    private final long[] entries;
    private final long[] tokens;

    public Traffic(Geometry geometry, long[][] ids) {
        this.geometry = geometry;
        entries = new long[geometry.ranks()];
        tokens = new long[geometry.ranks()];
        HostRouter router = new HostRouter(geometry);
        int[] routes = new int[geometry.topK()];
        for (long[] token : ids) {
            router.resolve(token, new float[token.length], routes);
            for (int route : routes) {
                if (route != Route.NONE) {
                    entries[Route.rank(route)]++;
                    tokens[Route.rank(route)] += Route.leads(route) ? 1 : 0;
                }
            }
        }
    }

    public long dispatchBytes(int peer, Way way) {
        if (way == Way.FULL_MAILBOX) {
            return StagingLayout.of(geometry).mailboxBytes();
        }
        long choices = way == Way.PUT ? tokens[peer] * geometry.topK() : entries[peer];
        long list = (long) geometry.rankBuckets() * Integer.BYTES
                + tokens[peer] * StagingLayout.LISTING.bytes()
                + choices * StagingLayout.CHOICE.bytes();
        return tokens[peer] * geometry.rowBytes() + list + readyBytes(way) + Long.BYTES;
    }

    public long combineBytes(int peer, Way way, boolean lent) {
        if (way == Way.FULL_MAILBOX) {
            return StagingLayout.of(geometry).mailboxBytes();
        }
        if (!lent) {
            return tokens[peer] * geometry.rowBytes() + readyBytes(way);
        }
        long rows = geometry.isExpertMajor() ? entries[peer] : tokens[peer];
        return rows * (geometry.rowBytes() + Integer.BYTES) + readyBytes(way) + Long.BYTES;
    }

    // A far peer gets only half of the note.
    private static long readyBytes(Way way) {
        return Signals.readyBytes() - (way == Way.PUT ? Long.BYTES : 0L);
    }
}
