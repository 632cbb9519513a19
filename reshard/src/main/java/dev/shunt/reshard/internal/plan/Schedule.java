package dev.shunt.reshard.internal.plan;

import java.util.List;

/**
 * What a plan moves: one rank's own transfers, and how much every pair's add up to.
 *
 * @param first from the sources
 * @param forwarded from the targets that got them over the network, to the others of their nodes
 * @param all the bytes of both, whatever their way
 * @param quantized the bytes of those that are quantized on the way
 * @param tracked the bytes of those whose changes are tracked
 * @param leastNetworkBytes what each node wants and does not have, counted once
 */
public record Schedule(
        Stage first,
        Stage forwarded,
        TrafficMatrix all,
        TrafficMatrix quantized,
        TrafficMatrix tracked,
        long leastNetworkBytes) {
    /** Ranks that exchange a transfer list it in the same order. */
    public record Stage(List<BoxTransfer> transfers, TrafficMatrix staged) {}

    public long linkBytes() {
        return all.sum((from, to) -> !from.equals(to));
    }

    public long networkBytes(Cluster cluster) {
        return all.sum((from, to) -> !cluster.shareANode(from, to));
    }
}
