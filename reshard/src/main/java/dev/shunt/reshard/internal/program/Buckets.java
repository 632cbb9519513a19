package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.Cluster;
import java.util.Collections;
import java.util.OptionalInt;

/**
 * A rank's staging. With internode peers a bucket has three equal parts, and otherwise only the first.
 *
 * <pre>
 * in a window:             | for intranode peers to read [count] |
 * in the network's reach:  | to send from [count] | to receive in [count] |
 * </pre>
 */
public record Buckets(Cluster cluster, int count, int bucketBytes, boolean multiNode) {
    // Small buckets fill and drain the pipeline sooner; with a network, large ones make far fewer rounds to plan.
    private static final int USUAL_INTRANODE_BYTES = 16 << 20;
    public static final int USUAL_INTERNODE_BYTES = 64 << 20;
    private static final int WARP_BYTES = 512;

    public Buckets(Cluster cluster, int count, int bucketBytes) {
        this(cluster, count, bucketBytes, Collections.max(cluster.nodeOfRank()) > 0);
    }

    public static Buckets of(Cluster cluster, int count, OptionalInt bucketBytes) {
        Buckets intranode = new Buckets(cluster, count, bucketBytes.orElse(USUAL_INTRANODE_BYTES));
        return intranode.multiNode()
                ? new Buckets(cluster, count, bucketBytes.orElse(USUAL_INTERNODE_BYTES))
                : intranode;
    }

    int partBytes() {
        int bytes = bucketBytes / (multiNode() ? 3 : 1);
        return bytes / grainOf(bytes) * grainOf(bytes);
    }

    /** What a stretch of about this size is aligned to. A warp's 512 bytes should not straddle cache lines. */
    static int grainOf(int bytes) {
        return bytes >= 64 * WARP_BYTES ? WARP_BYTES : Move.GRAIN;
    }

    public long windowBytes() {
        return (long) count * partBytes();
    }

    public long regionBytes() {
        return multiNode() ? 2 * windowBytes() : 0;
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
