package dev.shunt.ep.internal;

import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.ll.BufferLayout;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** How much staging a lane needs, and how a budget is shared out. */
public final class Staging {
    private Staging() {}

    /** For nodes with these numbers of ranks. */
    public static Geometry geometryOf(EpConfig config, List<Integer> ranksOfEachNode, HandleConfig handle) {
        List<Integer> nodeOfRank = new ArrayList<>();
        for (int node = 0; node < ranksOfEachNode.size(); node++) {
            nodeOfRank.addAll(Collections.nCopies(Limit.RANKS.check(ranksOfEachNode.get(node)), node));
            Limit.RANKS.check(nodeOfRank.size());
        }
        return Geometry.of(config, nodeOfRank, handle);
    }

    public static BufferSizes sizesOf(Geometry geometry) {
        BufferSizes sizes = ofKernels(geometry);
        return new BufferSizes(
                sizes.segments(), sizes.region(), tablesIn(0, geometry).end());
    }

    /** They follow what a handle's kernels keep in its memory. */
    static PlacementTables tablesIn(long memory, Geometry geometry) {
        return PlacementTables.at(memory + Sizes.roundUp(ofKernels(geometry).kept(), Backend.ALIGNMENT), geometry);
    }

    private static BufferSizes ofKernels(Geometry geometry) {
        return geometry.isHighThroughput() ? HighThroughput.sizesOf(geometry) : LowLatency.sizesOf(geometry);
    }

    /** What a lane takes for such a handle when there is no budget, with all that no budget counts. */
    public static long bytesFor(Geometry geometry) {
        BufferSizes sizes = sizesOf(geometry);
        long beside = geometry.isHighThroughput()
                ? 0
                : BufferLayout.routingBytes(geometry) + BufferLayout.markedBytes(geometry);
        return SignalLayout.bytesFor(geometry.ranks()) + sizes.segment() + sizes.region() + beside;
    }

    /** The least budget that gives every lane room for such a handle. */
    public static long budgetFor(Geometry geometry) {
        BufferSizes sizes = sizesOf(geometry.stagesRows() ? geometry : withoutScales(geometry));
        BufferSizes largest = proportionsOf(geometry.config(), geometry.nodeOfRank());
        long whole = largest.segment() + largest.region();
        long bytes = leastWithPart(sizes.segment(), largest.segment(), whole);
        if (largest.region() > 0) {
            bytes = Math.max(bytes, leastWithPart(sizes.region(), largest.region(), whole));
        }
        return (SignalLayout.bytesFor(geometry.ranks()) + bytes)
                * geometry.config().lanes();
    }

    // With zero-copy ON, scales are apart from the budget.
    private static Geometry withoutScales(Geometry geometry) {
        HandleConfig plain = HandleConfig.of(geometry.layout())
                .withMaxTokens(geometry.maxTokens())
                .withTopK(geometry.topK());
        return new Geometry(geometry.config(), geometry.placement(), plain, geometry.nodeOfRank());
    }

    /** One lane's segment and region, out of a budget. */
    static BufferSizes partOf(long budget, EpConfig config, List<Integer> nodeOfRank) {
        long bytes = Math.max(0, budget / config.lanes() - SignalLayout.bytesFor(nodeOfRank.size()));
        BufferSizes largest = proportionsOf(config, nodeOfRank);
        long whole = largest.segment() + largest.region();
        return new BufferSizes(
                Collections.nCopies(nodeOfRank.size(), part(bytes, largest.segment(), whole)),
                part(bytes, largest.region(), whole),
                0);
    }

    /** A budget is split as the group's largest handle needs. Low latency's network buffers are not part of it. */
    private static BufferSizes proportionsOf(EpConfig config, List<Integer> nodeOfRank) {
        if (config.algorithm() == Algorithm.LOW_LATENCY || Collections.max(nodeOfRank) == 0) {
            return new BufferSizes(List.of(1L), 0, 0);
        }
        Placement placement = config.placement(nodeOfRank.size());
        return sizesOf(new Geometry(config, placement, HandleConfig.of(Layout.FLAT), nodeOfRank));
    }

    private static long part(long bytes, long share, long whole) {
        return product(bytes, share).divide(BigInteger.valueOf(whole)).longValueExact();
    }

    private static long leastWithPart(long needed, long share, long whole) {
        BigInteger divisor = BigInteger.valueOf(share);
        return product(needed, whole)
                .add(divisor)
                .subtract(BigInteger.ONE)
                .divide(divisor)
                .longValueExact();
    }

    private static BigInteger product(long left, long right) {
        return BigInteger.valueOf(left).multiply(BigInteger.valueOf(right));
    }
}
