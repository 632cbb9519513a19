package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.TrafficMatrix;
import java.util.Arrays;
import java.util.List;

/**
 * Shares each bucket out among the streams that pass through it in one phase. A stream has the same area in every
 * round, in proportion to its length, so that all of a rank's streams advance together and end together.
 */
final class BucketAreas {
    static final int LEAST_BYTES = 32;

    private final TrafficMatrix traffic;
    private final Buckets buckets;
    private final Cluster cluster;
    private final int leastBytes;
    private final int grain;

    record Area(int sendingOffset, int receivingOffset, int bytes) {}

    BucketAreas(TrafficMatrix traffic, Buckets buckets) {
        this(traffic, buckets, LEAST_BYTES);
    }

    BucketAreas(TrafficMatrix traffic, Buckets buckets, int neededBytes) {
        this.traffic = traffic;
        this.buckets = buckets;
        cluster = buckets.cluster();
        long streams = 1;
        for (int rank = 0; rank < cluster.ranks(); rank++) {
            for (long[] lengths :
                    List.of(lengthsFrom(rank, true), lengthsFrom(rank, false), internodeLengthsTo(rank))) {
                streams = Math.max(
                        streams,
                        Arrays.stream(lengths).filter(length -> length > 0).count());
            }
        }
        int evenShare = (int) (buckets.partBytes() / 2 / streams);
        grain = Buckets.grainOf(evenShare);
        leastBytes = evenShare / grain * grain;
        if (leastBytes < neededBytes) {
            throw new IllegalArgumentException(
                    "a rank exchanges data with " + streams + " others, which needs buckets of "
                            + streams * 2 * neededBytes * (buckets.multiNode() ? 3 : 1) + " bytes, but they have "
                            + buckets.bucketBytes() + "; raise that with withBuckets");
        }
    }

    /** No area has less. */
    int leastBytes() {
        return leastBytes;
    }

    /** An intranode peer reads the sender's bucket, so only internode ones take room at the receiver. */
    Area of(int from, int to) {
        boolean intranode = cluster.shareANode(from, to);
        int[] sending = sharesOf(lengthsFrom(from, intranode));
        int offset = Arrays.stream(sending, 0, to).sum();
        if (intranode) {
            return new Area(offset, offset, sending[to]);
        }
        int[] receiving = sharesOf(internodeLengthsTo(to));
        return new Area(offset, Arrays.stream(receiving, 0, from).sum(), Math.min(sending[to], receiving[from]));
    }

    private long[] lengthsFrom(int rank, boolean intranode) {
        long[] lengths = new long[cluster.ranks()];
        Arrays.setAll(lengths, peer -> cluster.shareANode(rank, peer) == intranode ? traffic.between(rank, peer) : 0);
        return lengths;
    }

    private long[] internodeLengthsTo(int rank) {
        long[] lengths = new long[cluster.ranks()];
        Arrays.setAll(lengths, peer -> cluster.shareANode(rank, peer) ? 0 : traffic.between(peer, rank));
        return lengths;
    }

    // Each has its proportion of what the short ones leave, or the least.
    private int[] sharesOf(long[] lengths) {
        double total = (double) Arrays.stream(lengths).sum();
        long shortOnes = Arrays.stream(lengths)
                .filter(length -> length > 0 && length / total * buckets.partBytes() < 2.0 * leastBytes)
                .count();
        long spare = buckets.partBytes() - shortOnes * leastBytes;
        return Arrays.stream(lengths)
                .mapToInt(length ->
                        length == 0 ? 0 : Math.max(leastBytes, (int) (length / total * spare) / grain * grain))
                .toArray();
    }
}
