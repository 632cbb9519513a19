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
                all.stream()
                        .filter(rank -> placement.expertsOn(rank).length > 0)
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
     * How many rows a rank stages for each token of a batch: in dispatch one from each sender on its node, unless they
     * pull, and in combine a partial sum from each rank that the token can visit.
     */
    public int stagedRows(int rank, int topK, boolean pulls, List<Integer> nodeOfRank) {
        int partialSums = senderIndexOf(rank) < 0 ? 0 : Math.min(topK, receivers.size());
        long intranode = senders.stream()
                .filter(sender -> nodeOfRank.get(sender).equals(nodeOfRank.get(rank)))
                .count();
        return pulls ? partialSums : Math.max(partialSums, Math.min(sendersTo(rank), (int) intranode));
    }

    /** By rank: which part of its node's staging it writes. With {@code everyRank}, not only senders have one. */
    public int[] stagingParts(List<Integer> nodeOfRank, boolean everyRank) {
        int[] taken = new int[nodeOfRank.size()];
        int[] parts = new int[nodeOfRank.size()];
        for (int rank = 0; rank < parts.length; rank++) {
            parts[rank] = everyRank || senderIndexOf(rank) >= 0 ? taken[nodeOfRank.get(rank)]++ : 0;
        }
        return parts;
    }
}
