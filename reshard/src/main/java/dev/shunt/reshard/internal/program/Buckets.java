package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.Cluster;
import java.util.Collections;

/**
 * A rank's staging. With far peers a bucket has three equal parts, and otherwise only the first.
 *
 * <pre>
 * in a window:             | for near peers to read [count] |
 * in the network's reach:  | to send from [count] | to receive in [count] |
 * </pre>
 */
public record Buckets(Cluster cluster, int count, int bucketBytes, boolean anyFar) {
    public Buckets(Cluster cluster, int count, int bucketBytes) {
        this(cluster, count, bucketBytes, Collections.max(cluster.nodeOfRank()) > 0);
    }

    int partBytes() {
        return bucketBytes / (anyFar() ? 3 : 1) / Move.GRAIN * Move.GRAIN;
    }

    public long windowBytes() {
        return (long) count * partBytes();
    }

    public long regionBytes() {
        return anyFar() ? 2 * windowBytes() : 0;
    }

    /** In the window, or of the part to send from. */
    long offsetOf(int round) {
        return (long) (round % count) * partBytes();
    }

    long receivingOffsetOf(int round) {
        return windowBytes() + offsetOf(round);
    }

    /** The rounds by which receiving follows sending. Less than the count, so that no waits form a cycle. */
    int lag() {
        return count / 2;
    }
}
