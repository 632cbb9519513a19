package dev.shunt.ep.kernels.internal.placement;

import dev.shunt.ep.config.Placement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/**
 * Which replica of an expert a token goes to. It depends only on the token's rank, and its index modulo {@link #WAYS}.
 *
 * <p>If all senders have alike batches, an expert's replicas get equal shares. Within that, a sender takes the replica
 * on its own rank first, and then those on its node.
 */
public final class ReplicaChoice {
    public static final int WAYS = 16;

    private final List<Integer> nodeOfRank;
    private final List<Integer> senders;
    private final int[][] replicas;

    public ReplicaChoice(Placement placement, List<Integer> senders, List<Integer> nodeOfRank) {
        this.nodeOfRank = nodeOfRank;
        this.senders = senders;
        List<List<Integer>> routes = IntStream.range(0, placement.experts())
                .<List<Integer>>mapToObj(expert -> new ArrayList<>())
                .toList();
        for (int rank = 0; rank < placement.ranks(); rank++) {
            int[] experts = placement.expertsOn(rank);
            for (int slot = 0; slot < experts.length; slot++) {
                if (experts[slot] != Slots.EMPTY) {
                    routes.get(experts[slot]).add(Route.to(rank, slot));
                }
            }
        }
        replicas = routes.stream()
                .map(each -> each.stream().mapToInt(Integer::intValue).toArray())
                .toArray(int[][]::new);
    }

    /** The routes of each expert's, in order. */
    public int[][] replicas() {
        return replicas;
    }

    /** One sender's routes, as {@code [way][expert]}. With one way, an expert must have at most one replica. */
    public int[] tableOf(int sender, int ways) {
        int own = Math.max(0, senders.indexOf(sender));
        int[] table = new int[ways * replicas.length];
        for (int expert = 0; expert < replicas.length; expert++) {
            int[] routes = replicas[expert].length > 1 ? share(replicas[expert], own) : replicas[expert];
            for (int way = 0; way < ways; way++) {
                // Turned by the sender, so that batches of one token do not all go the same way.
                table[way * replicas.length + expert] =
                        routes.length == 0 ? Route.NONE : routes[(way + own + expert) % routes.length];
            }
        }
        return table;
    }

    /** Instead of a replica that is to be avoided. {@code turn} is the sender's rank plus the way. */
    public static int standIn(int[] routes, IntPredicate isAvoided, int turn) {
        int usable = 0;
        for (int route : routes) {
            usable += isAvoided.test(Route.rank(route)) ? 0 : 1;
        }
        int skipped = usable == 0 ? 0 : turn % usable;
        for (int route : routes) {
            if (!isAvoided.test(Route.rank(route)) && skipped-- == 0) {
                return route;
            }
        }
        return Route.NONE;
    }

    /** Deals every sender's ways out among the replicas, nearest first, and returns those of one. */
    private int[] share(int[] routes, int own) {
        int[] room = new int[routes.length];
        Arrays.setAll(room, replica -> (senders.size() * WAYS + replica) / routes.length);
        int[] dealt = new int[senders.size()];
        int[] chosen = new int[WAYS];
        for (int reach = 0; reach < 3; reach++) {
            for (int sender = 0; sender < dealt.length; sender++) {
                for (int before = -1; before != dealt[sender]; ) {
                    before = dealt[sender];
                    for (int replica = 0; replica < routes.length && dealt[sender] < WAYS; replica++) {
                        if (room[replica] > 0 && distance(senders.get(sender), Route.rank(routes[replica])) <= reach) {
                            room[replica]--;
                            chosen[dealt[sender]] = sender == own ? routes[replica] : chosen[dealt[sender]];
                            dealt[sender]++;
                        }
                    }
                }
            }
        }
        return chosen;
    }

    private int distance(int rank, int other) {
        return rank == other ? 0 : nodeOfRank.get(rank).equals(nodeOfRank.get(other)) ? 1 : 2;
    }
}
