package dev.shunt.ep.balance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BalancerTest {
    private static final int EXPERTS = 256;

    private static Balancer on(int ranks, int ranksPerNode) {
        return Balancer.forNodes(
                IntStream.range(0, ranks).mapToObj(rank -> rank / ranksPerNode).toList());
    }

    /** Of tokens that each choose 8 different experts, by Zipf's law with exponent 1.2. */
    private static List<Long> zipf(long seed) {
        Random random = new Random(seed);
        double[] ends = IntStream.rangeClosed(1, EXPERTS)
                .mapToDouble(place -> Math.pow(place, -1.2))
                .toArray();
        Arrays.parallelPrefix(ends, Double::sum);
        List<Long> loads = new ArrayList<>(Collections.nCopies(EXPERTS, 0L));
        for (int token = 0; token < 4096; token++) {
            random.doubles(0, ends[EXPERTS - 1])
                    .mapToInt(point -> -1 - Arrays.binarySearch(ends, point))
                    .distinct()
                    .limit(8)
                    .forEach(expert -> loads.set(expert, loads.get(expert) + 1));
        }
        Collections.shuffle(loads, random);
        return loads;
    }

    private static long moved(Placement from, Placement to) {
        int[] before = Slots.flatten(from);
        int[] after = Slots.flatten(to);
        return IntStream.range(0, after.length)
                .filter(slot -> after[slot] >= 0 && after[slot] != before[slot])
                .count();
    }

    private static List<Integer> ranksOf(Placement placement, int expert) {
        return IntStream.range(0, placement.ranks())
                .filter(rank -> Arrays.stream(placement.expertsOn(rank)).anyMatch(held -> held == expert))
                .boxed()
                .toList();
    }

    @ParameterizedTest
    @CsvSource({"8, 16, 1.5", "32, 32, 3.5", "64, 64, 6"})
    void skewedLoadIsEvenedOutAndMostExpertsStay(int ranks, int spareSlots, double before) {
        Balancer balancer = on(ranks, 8);
        Placement first = Placement.contiguous(ranks, EXPERTS).withSpareSlots(spareSlots);
        for (int seed = 0; seed < 3; seed++) {
            List<Long> loads = zipf(seed);
            Placement next = balancer.balance(first, loads);

            assertThat(balancer.imbalance(first, loads)).isGreaterThan(before);
            assertThat(balancer.imbalance(next, loads)).isLessThanOrEqualTo(1.04);
            assertThat(next.unplaced()).isEmpty();
            assertThat(moved(first, next)).isLessThanOrEqualTo(3L * ranks);
            assertThat(balancer.balance(first, loads)).isEqualTo(next);
            assertThat(balancer.withTolerance(1.04).balance(next, loads)).isEqualTo(next);
        }
    }

    @Test
    void oneHotExpertCostsOneCopyOnItsOwnNode() {
        Placement first = Placement.contiguous(4, 4).withSpareSlots(4);
        Placement next = on(4, 2).withTolerance(1.6).balance(first, List.of(4L, 1L, 12L, 1L));

        assertThat(moved(first, next)).isOne();
        assertThat(ranksOf(next, 2)).containsExactly(2, 3);
    }

    @Test
    void fewHotExpertsEndOnEveryRank() {
        List<Long> loads =
                IntStream.range(0, 32).mapToObj(expert -> expert < 3 ? 100L : 0).toList();
        Placement next = on(4, 4).balance(Placement.contiguous(4, 32).withSpareSlots(9), loads);

        assertThat(on(4, 4).imbalance(next, loads)).isLessThanOrEqualTo(1.02);
    }

    @Test
    void withNoSpareSlotExpertsSwap() {
        List<Long> loads = List.of(9L, 9L, 1L, 1L);
        Placement next = on(2, 2).balance(Placement.contiguous(2, 4), loads);

        assertThat(on(2, 2).imbalance(next, loads)).isOne();
        assertThat(moved(Placement.contiguous(2, 4), next)).isEqualTo(2);
    }

    @Test
    void twoReplicasOutliveAnyNode() {
        Placement first = Placement.contiguous(8, EXPERTS).withSpareSlots(EXPERTS + 8);
        Placement next = on(8, 4).withLeastReplicas(2).balance(first, zipf(1));

        assertThat(next.without(Set.of(0, 1, 2, 3)).unplaced()).isEmpty();
        assertThat(next.without(Set.of(4, 5, 6, 7)).unplaced()).isEmpty();
    }

    @Test
    void ranksThatAreLeftOutAreEmptiedAndNoExpertIsLost() {
        Placement first = Placement.contiguous(4, 12).withSpareSlots(4);
        Placement next = on(4, 4).withRanks(Set.of(0, 2, 3)).balance(first, Collections.nCopies(12, 0L));

        assertThat(next.expertsOn(1)).containsOnly(-1);
        assertThat(next.unplaced()).isEmpty();
        assertThat(moved(first, next)).isEqualTo(3);
    }

    @Test
    void mistakesAreNamed() {
        Placement first = Placement.contiguous(2, 2);
        assertThatThrownBy(() -> on(2, 2).withRanks(Set.of(0)).balance(first, List.of(1L, 1L)))
                .hasMessageContaining("more spare slots");
        assertThatThrownBy(() -> on(2, 2).balance(first, List.of(1L))).hasMessageContaining("got 1 loads");
        assertThatThrownBy(() -> on(2, 2).balance(first, List.of(1L, -1L))).hasMessageContaining("negative");
        assertThatThrownBy(() -> on(2, 2).withTolerance(Double.NaN)).hasMessageContaining("at least 1");
    }
}
