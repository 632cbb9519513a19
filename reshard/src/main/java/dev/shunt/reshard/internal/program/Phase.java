package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.TrafficMatrix;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/** Moves that may all happen at once, once the ranks that have a part in them have finished the phase before. */
final class Phase {
    /** With nothing on the wire. */
    final List<Move> direct = new ArrayList<>();

    /** Likewise, but each writes the wire's format to memory of its own. */
    final List<Kept> kept = new ArrayList<>();

    /** The peers whose memory those touch, and the peers whose own direct moves touch this rank's. */
    final Set<Integer> visited = new TreeSet<>();

    final Set<Integer> visitors = new TreeSet<>();

    /** By peer: the moves that write a stream, and those that read one. */
    final Map<Integer, List<Move>> sends = new TreeMap<>();

    final Map<Integer, List<Move>> receives = new TreeMap<>();

    /** Of all ranks, in proportion: buckets are shared out by it. */
    final TrafficMatrix traffic;

    final int leastAreaBytes;

    record Kept(Move move, long address) {}

    Phase(TrafficMatrix traffic) {
        this(traffic, BucketAreas.LEAST_BYTES);
    }

    Phase(TrafficMatrix traffic, int leastAreaBytes) {
        this.traffic = traffic;
        this.leastAreaBytes = leastAreaBytes;
    }

    void send(int peer, Move move) {
        sends.computeIfAbsent(peer, unused -> new ArrayList<>()).add(move);
    }

    void receive(int peer, Move move) {
        receives.computeIfAbsent(peer, unused -> new ArrayList<>()).add(move);
    }

    Set<Integer> peers() {
        Set<Integer> peers = new TreeSet<>();
        List.of(visited, visitors, sends.keySet(), receives.keySet()).forEach(peers::addAll);
        return peers;
    }

    boolean isEmpty() {
        return direct.isEmpty() && kept.isEmpty() && peers().isEmpty();
    }
}
