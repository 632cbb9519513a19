package dev.shunt.ep.kernels.internal.placement;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.ep.config.Placement;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** One expert, on eight ranks in two nodes. */
class ReplicaChoiceTest {
    private static final List<Integer> RANKS = IntStream.range(0, 8).boxed().toList();
    private static final List<Integer> NODES =
            RANKS.stream().map(rank -> rank / 4).toList();

    private static int[] ranksChosenBy(int sender, int hosts) {
        int[][] table =
                RANKS.stream().map(rank -> new int[] {(hosts >> rank & 1) - 1}).toArray(int[][]::new);
        ReplicaChoice choice = new ReplicaChoice(Placement.ofSlots(1, table), RANKS, NODES);
        return Arrays.stream(choice.tableOf(sender, ReplicaChoice.WAYS))
                .map(Route::rank)
                .toArray();
    }

    @Test
    void replicasGetEqualSharesWhereverTheyAre() {
        for (int hosts = 1; hosts < 1 << RANKS.size(); hosts++) {
            int[] shares = new int[RANKS.size()];
            for (int sender : RANKS) {
                Arrays.stream(ranksChosenBy(sender, hosts)).forEach(rank -> shares[rank]++);
            }
            int even = RANKS.size() * ReplicaChoice.WAYS / Integer.bitCount(hosts);
            for (int rank : RANKS) {
                int hosted = hosts >> rank & 1;
                assertThat(shares[rank]).isBetween(hosted * even, hosted * (even + 1));
            }
        }
    }

    @Test
    void senderTakesItsOwnReplicaAndThenItsNodes() {
        assertThat(ranksChosenBy(1, 0b0100_0011)).containsOnly(1);
        assertThat(ranksChosenBy(3, 0b0100_0010)).containsOnly(1);
        assertThat(ranksChosenBy(4, 0b0100_0010)).containsOnly(6);
    }
}
