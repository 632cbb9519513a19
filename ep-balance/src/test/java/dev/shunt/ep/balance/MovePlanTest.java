package dev.shunt.ep.balance;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class MovePlanTest {
    private static Placement shuffled(Placement like, Random random) {
        List<Integer> experts =
                new ArrayList<>(IntStream.range(0, like.experts()).boxed().toList());
        random.ints(like.slots() - like.experts(), -1, like.experts()).forEach(experts::add);
        Collections.shuffle(experts, random);
        Iterator<Integer> next = experts.iterator();
        int[][] table = Slots.of(like);
        Arrays.stream(table).forEach(slots -> Arrays.setAll(slots, slot -> next.next()));
        return Placement.ofSlots(like.experts(), table);
    }

    @Test
    void afterEveryRoundTheWeightsMatchAPlacementThatLacksNoExpert() {
        for (int seed = 0; seed < 1000; seed++) {
            Random random = new Random(seed);
            int ranks = random.nextInt(1, 7);
            int room = random.nextInt(MovePlan.LEAST_ROOM, 5);
            Placement like =
                    Placement.contiguous(ranks, random.nextInt(1, 30)).withSpareSlots(seed % 2 * random.nextInt(9));
            Placement now = shuffled(like, random).without(seed % 5 == 0 ? Set.of(0) : Set.of());
            Placement goal = shuffled(like, random);
            int[][] weights = Slots.of(now);

            for (MovePlan.Round round : MovePlan.of(now, goal, Collections.nCopies(ranks, 0), room)) {
                carryOut(round, weights, now, room);
                assertThat(now.unplaced())
                        .as("seed %d", seed)
                        .containsAll(round.result().unplaced());
                now = round.result();
            }
            assertThat(now).isEqualTo(goal);
        }
    }

    private static void carryOut(MovePlan.Round round, int[][] weights, Placement before, int room) {
        int[] staged = new int[weights.length];
        for (MovePlan.Move move : round.moves()) {
            assertThat(++staged[move.target().rank()]).isLessThanOrEqualTo(room);
            if (move.source() == null) {
                assertThat(before.unplaced()).contains(move.expert());
            } else {
                assertThat(weights[move.source().rank()][move.source().index()]).isEqualTo(move.expert());
            }
        }
        round.moves()
                .forEach(move -> weights[move.target().rank()][move.target().index()] = move.expert());
        for (int rank = 0; rank < weights.length; rank++) {
            int[] placed = round.result().expertsOn(rank);
            for (int slot = 0; slot < placed.length; slot++) {
                assertThat(placed[slot]).isIn(Slots.EMPTY, weights[rank][slot]);
            }
        }
    }

    @Test
    void copyComesFromTheSameNode() {
        Placement from = Placement.ofSlots(1, new int[][] {{0}, {0}, {-1}});
        Placement to = Placement.ofSlots(1, new int[][] {{0}, {0}, {0}});

        assertThat(MovePlan.of(from, to, List.of(0, 1, 1), 2).get(0).moves())
                .containsExactly(new MovePlan.Move(0, new MovePlan.Slot(1, 0), new MovePlan.Slot(2, 0)));
    }
}
