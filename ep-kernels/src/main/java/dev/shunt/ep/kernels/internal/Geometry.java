package dev.shunt.ep.kernels.internal;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import java.util.stream.IntStream;

/** The sizes of one handle, which are the same on every rank. */
public record Geometry(EpConfig config, Placement placement, Layout layout, int maxTokens) {
    /** Refuses a handle that the group cannot have, or that passes a limit. */
    public static Geometry of(EpConfig config, int ranks, HandleConfig handle) {
        int maxTokens = handle.maxTokens().orElse(config.maxTokens());
        if (maxTokens > config.maxTokens()) {
            throw new IllegalArgumentException("a handle has maxTokens=" + maxTokens
                    + ", but its group was created with maxTokens=" + config.maxTokens() + "; raise the group's");
        }
        if (handle.lane() < 0 || handle.lane() >= config.lanes()) {
            throw new IllegalArgumentException("a handle is on lane " + handle.lane()
                    + ", but its group has lanes 0 to " + (config.lanes() - 1) + "; use one of those, or raise lanes");
        }
        Geometry geometry = new Geometry(config, config.placement(ranks), handle.layout(), maxTokens);
        long tokenSlots = Limit.TOKEN_SLOTS.check((long) ranks * maxTokens);
        Limit.TOKEN_BYTES.check(tokenSlots * geometry.rowBytes());
        if (geometry.isExpertMajor()) {
            Limit.BUCKETS.check(ranks * geometry.rankBuckets());
            Limit.RECEIVED_ROWS.check((geometry.rankBuckets() - 1) * tokenSlots);
        }
        return geometry;
    }

    public int ranks() {
        return placement.ranks();
    }

    public int topK() {
        return config.topK();
    }

    public int rowBytes() {
        return config.hidden() * config.dtype().bytes();
    }

    public boolean isExpertMajor() {
        return layout == Layout.EXPERT_MAJOR;
    }

    /** What a source counts for each rank: its tokens, and in the expert-major layout those of each expert. */
    int rankBuckets() {
        IntStream localCounts = IntStream.range(0, config.experts()).map(expert -> placement.localIndexOf(expert) + 1);
        return 1 + (isExpertMajor() ? localCounts.max().orElse(0) : 0);
    }

    /** The first dimension of what a rank receives: its experts, or the sources. */
    public int groups(int rank) {
        return isExpertMajor() ? placement.expertsOn(rank).length : ranks();
    }

    /** The second dimension of what a rank receives. */
    public int groupRows() {
        return isExpertMajor() ? ranks() * maxTokens : maxTokens;
    }
}
