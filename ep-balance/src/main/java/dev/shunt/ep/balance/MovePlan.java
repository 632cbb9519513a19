package dev.shunt.ep.balance;

import static java.util.Objects.requireNonNull;

import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The rounds by which one placement becomes another. In each, every expert that comes to a slot is first copied to
 * staging from where it was, so that slots can swap; and no expert that is to have a slot loses its last.
 */
final class MovePlan {
    /** A swap within a rank takes two. */
    static final int LEAST_ROOM = 2;

    /** A rank's slot. */
    record Slot(int rank, int index) {}

    /** With no source, the expert comes from the caller. */
    record Move(int expert, @Nullable Slot source, Slot target) {}

    record Round(List<Move> moves, Placement result) {}

    private final Placement goal;
    private final List<Integer> nodeOfRank;
    private final int room;
    private final int[][] wanted;
    private final int[][] table;
    private final int[] replicas;
    // Of the round that is being made.
    private final int[] arriving;
    private final Set<Slot> changed = new LinkedHashSet<>();

    private MovePlan(Placement from, Placement goal, List<Integer> nodeOfRank, int room) {
        this.goal = goal;
        this.nodeOfRank = nodeOfRank;
        this.room = room;
        wanted = Slots.of(goal);
        table = Slots.of(from);
        replicas = new int[from.experts()];
        arriving = new int[from.ranks()];
        Arrays.stream(Slots.flatten(from))
                .filter(expert -> expert != Slots.EMPTY)
                .forEach(expert -> replicas[expert]++);
    }

    /** {@code room} is how many experts a rank's staging holds. There is always at least one round. */
    static List<Round> of(Placement from, Placement goal, List<Integer> nodeOfRank, int room) {
        MovePlan plan = new MovePlan(from, goal, nodeOfRank, room);
        List<Round> rounds = new ArrayList<>(List.of(plan.nextRound()));
        while (!rounds.get(rounds.size() - 1).result.equals(goal)) {
            rounds.add(plan.nextRound());
        }
        return rounds;
    }

    private Round nextRound() {
        Map<Integer, List<Slot>> holders = slotsBy(table, slot -> true);
        Arrays.fill(arriving, 0);
        changed.clear();
        for (int before = -1; before != changed.size(); ) {
            before = changed.size();
            pending().stream().filter(this::isFree).forEachOrdered(slot -> apply(List.of(slot)));
        }
        Map<Integer, List<Slot>> wanting = slotsBy(wanted, this::isPending);
        pending().stream().filter(this::isPending).forEachOrdered(slot -> apply(cycleFrom(slot, wanting)));
        if (changed.isEmpty() && !pending().isEmpty()) {
            Slot first = pending().get(0);
            swap(first, requireNonNull(holders.get(at(wanted, first))).get(0));
        }
        return new Round(movesFrom(holders), Placement.ofSlots(goal.experts(), table));
    }

    private List<Move> movesFrom(Map<Integer, List<Slot>> holders) {
        int[] leaving = new int[table.length];
        List<Move> moves = new ArrayList<>();
        for (Slot target : changed) {
            int expert = at(table, target);
            Optional<Slot> source = holders.getOrDefault(expert, List.of()).stream()
                    .min(Comparator.<Slot>comparingInt(slot -> distance(slot.rank, target.rank))
                            .thenComparingInt(slot -> leaving[slot.rank]));
            source.ifPresent(slot -> leaving[slot.rank]++);
            if (expert != Slots.EMPTY) {
                moves.add(new Move(expert, source.orElse(null), target));
            }
        }
        return moves;
    }

    /** Slots each of which wants the last replica that the one before it has. Empty if they do not close a cycle. */
    private List<Slot> cycleFrom(Slot first, Map<Integer, List<Slot>> wanting) {
        List<Slot> cycle = new ArrayList<>();
        for (Slot slot = first; isPending(slot) && !isFree(slot); ) {
            cycle.add(slot);
            if (at(table, slot) == at(wanted, first)) {
                return cycle;
            }
            slot = requireNonNull(wanting.get(at(table, slot))).get(0);
            if (cycle.contains(slot)) {
                break;
            }
        }
        return List.of();
    }

    /** All of them, or none if there is no room. */
    private void apply(List<Slot> slots) {
        int[] more = arriving.clone();
        slots.stream().filter(slot -> at(wanted, slot) != Slots.EMPTY).forEach(slot -> more[slot.rank]++);
        if (Arrays.stream(more).allMatch(count -> count <= room)) {
            slots.forEach(slot -> put(slot, at(wanted, slot)));
        }
    }

    // It shortens a cycle that visits some rank too often, at the price of moving one expert twice.
    private void swap(Slot slot, Slot other) {
        int expert = at(table, slot);
        put(slot, at(table, other));
        put(other, expert);
    }

    private void put(Slot slot, int expert) {
        if (at(table, slot) != Slots.EMPTY) {
            replicas[at(table, slot)]--;
        }
        if (expert != Slots.EMPTY) {
            replicas[expert]++;
            arriving[slot.rank]++;
        }
        table[slot.rank][slot.index] = expert;
        changed.add(slot);
    }

    private boolean isFree(Slot slot) {
        int expert = at(table, slot);
        return expert == Slots.EMPTY || replicas[expert] > 1 || goal.rankOf(expert) < 0;
    }

    private boolean isPending(Slot slot) {
        return at(table, slot) != at(wanted, slot);
    }

    private List<Slot> pending() {
        return slots().stream().filter(this::isPending).toList();
    }

    private Map<Integer, List<Slot>> slotsBy(int[][] experts, Predicate<Slot> counts) {
        return slots().stream().filter(counts).collect(Collectors.groupingBy(slot -> at(experts, slot)));
    }

    private List<Slot> slots() {
        return IntStream.range(0, table.length)
                .boxed()
                .flatMap(rank -> IntStream.range(0, table[rank].length).mapToObj(index -> new Slot(rank, index)))
                .toList();
    }

    private int distance(int rank, int other) {
        return rank == other ? 0 : nodeOfRank.get(rank).equals(nodeOfRank.get(other)) ? 1 : 2;
    }

    private static int at(int[][] experts, Slot slot) {
        return experts[slot.rank][slot.index];
    }
}
