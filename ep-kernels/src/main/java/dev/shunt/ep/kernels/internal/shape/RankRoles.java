package dev.shunt.ep.kernels.internal.shape;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Placement;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Which ranks send tokens, and which receive rows. Unless the group names its senders, every rank does both.
 *
 * @param senders in rank order
 */
public record RankRoles(List<Integer> senders, Set<Integer> receivers, boolean stated) {
    public static RankRoles of(EpConfig config, Placement placement) {
        List<Integer> all = IntStream.range(0, placement.ranks()).boxed().toList();
        if (config.senders().isEmpty()) {
            return new RankRoles(all, Set.copyOf(all), false);
        }
        List<Integer> senders = List.copyOf(config.senders().get());
        if (Collections.max(senders) >= all.size()) {
            throw new IllegalArgumentException(
                    "senders are " + senders + ", but the group has ranks 0 to " + (all.size() - 1));
        }
        return new RankRoles(
                senders,
                IntStream.range(0, placement.experts())
                        .mapToObj(placement::rankOf)
                        .collect(Collectors.toSet()),
                true);
    }

    /** A rank's place among the senders; negative if it is none. */
    public int senderIndexOf(int rank) {
        return Collections.binarySearch(senders, rank);
    }

    /** By rank, with 0 for one that is no sender. */
    public int[] senderIndices(int ranks) {
        return IntStream.range(0, ranks)
                .map(rank -> Math.max(0, senderIndexOf(rank)))
                .toArray();
    }

    /** How many ranks may send rows to this one. */
    public int sendersTo(int rank) {
        return receivers.contains(rank) ? senders.size() : 0;
    }

    /**
     * How many rows a rank stages for each token of a batch: in dispatch one from each sender, unless they pull, and in
     * combine a partial sum from each rank that the token can visit.
     */
    public int stagedRows(int rank, int topK, boolean pulls) {
        int partialSums = senderIndexOf(rank) < 0 ? 0 : Math.min(topK, receivers.size());
        return pulls ? partialSums : Math.max(partialSums, sendersTo(rank));
    }
}
