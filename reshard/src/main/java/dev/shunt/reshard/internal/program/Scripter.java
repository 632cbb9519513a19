package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.far.Swap;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Orders one rank's phases into steps. Streams move in rounds, through one bucket each. A send waits until its area was
 * drained a lap ago, and a receive until it was filled some rounds ago: both at earlier ticks, on every rank.
 */
public final class Scripter {
    private static final Program.Put NOTHING = new Program.Put(0, 0, 0);

    private final Buckets buckets;
    private final Board board;
    private final int rank;
    private final Program program;
    private final Map<Board.Signal, int[]> posted = new EnumMap<>(Board.Signal.class);
    private final Map<Board.Signal, int[]> awaited = new EnumMap<>(Board.Signal.class);
    private final Set<Integer> met = new TreeSet<>();

    private Scripter(Buckets buckets, Board board, int rank, int chunkBytes) {
        this.buckets = buckets;
        this.board = board;
        this.rank = rank;
        program = new Program(chunkBytes);
        for (Board.Signal signal : Board.Signal.values()) {
            posted.put(signal, new int[buckets.cluster().ranks()]);
            awaited.put(signal, new int[buckets.cluster().ranks()]);
        }
    }

    public static Program programOf(Lowering lowering, Buckets buckets, Board board, int rank, int chunkBytes) {
        Scripter scripter = new Scripter(buckets, board, rank, chunkBytes);
        List<Phase> phases = lowering.phases();
        IntStream.range(0, phases.size()).forEach(index -> scripter.script(phases.get(index), index > 0));
        scripter.met.forEach(scripter.program::endEpoch);
        scripter.program.finish();
        return scripter.program;
    }

    private void script(Phase phase, boolean followsAnother) {
        // The rank's signal to itself is a barrier of its own blocks.
        Set<Integer> peers = phase.peers();
        peers.remove(rank);
        if (followsAnother) {
            peers.add(rank);
        }
        peers.forEach(peer -> post(Board.Signal.READY, peer));
        program.endStep();

        peers.forEach(peer -> awaitNext(Board.Signal.READY, peer));
        phase.direct.forEach(move -> program.move(move, 0, move.units(), Move.WIRE));
        phase.visited.forEach(peer -> post(Board.Signal.DONE, peer));
        program.endStep();

        if (!phase.sends.isEmpty() || !phase.receives.isEmpty()) {
            scriptRounds(phase);
        }
        phase.visitors.forEach(peer -> awaitNext(Board.Signal.DONE, peer));
        phase.sends
                .keySet()
                .forEach(peer -> await(Board.Signal.DRAINED, peer, countsOf(posted, Board.Signal.FILLED)[peer]));
    }

    private void scriptRounds(Phase phase) {
        Areas areas = new Areas(phase.traffic, buckets);
        List<Cursor> sending = new ArrayList<>();
        List<Cursor> receiving = new ArrayList<>();
        List<Cursor> arriving = new ArrayList<>();
        phase.sends.forEach((peer, moves) -> sending.add(new Cursor(peer, moves, areas.of(rank, peer))));
        phase.receives.forEach((peer, moves) -> {
            Areas.Area area = areas.of(peer, rank);
            receiving.add(new Cursor(peer, moves, area));
            if (isExchanged(peer)) {
                arriving.add(new Cursor(peer, moves, area));
            }
        });

        for (int tick = 0; !sending.isEmpty() || !receiving.isEmpty(); tick++) {
            int round = tick;
            List<Swap.End> sent = new ArrayList<>();
            sending.forEach(stream -> send(stream, round, sent));
            List<Swap.End> arrived = arriving.stream()
                    .map(stream -> new Swap.End(
                            stream.peer, inboxOf(stream, round), stream.advance((move, first, count, offset) -> {})))
                    .toList();
            exchange(
                    new Swap(sent, arrived),
                    Stream.concat(sending.stream(), arriving.stream())
                            .filter(stream -> isExchanged(stream.peer) && (round == 0 || stream.isDone()))
                            .map(stream -> stream.peer)
                            .collect(Collectors.toCollection(TreeSet::new)));
            if (tick >= buckets.lag()) {
                receiving.forEach(stream -> receive(stream, round - buckets.lag()));
                program.endStep();
            }
            List.of(sending, receiving, arriving).forEach(streams -> streams.removeIf(Cursor::isDone));
        }
    }

    /**
     * Ends the step that packed the data. Stamps go both ways, ahead of it, as a stream starts and ends: the first
     * shows that the peer runs this plan, and the last that it had not failed when it packed.
     */
    private void exchange(Swap data, Set<Integer> stamped) {
        long signals = board.signals().applyAsLong(rank);
        int[] stamps = countsOf(posted, Board.Signal.STAMP);
        List<Swap.End> sends = new ArrayList<>();
        List<Swap.End> receives = new ArrayList<>();
        for (int peer : stamped) {
            long toSend = signals + Board.offsetOfStampFor(peer);
            met.add(peer);
            program.post(peer, ++stamps[peer], toSend, 0, NOTHING);
            sends.add(new Swap.End(peer, toSend, Long.BYTES));
            receives.add(new Swap.End(peer, signals + Board.Signal.STAMP.offsetFrom(peer), Long.BYTES));
        }
        program.endStep();
        sends.addAll(data.sends());
        receives.addAll(data.receives());
        program.exchange(new Swap(sends, receives));
        stamped.forEach(peer -> program.await(peer, stamps[peer], signals + Board.Signal.STAMP.offsetFrom(peer)));
    }

    private void send(Cursor stream, int round, List<Swap.End> exchanged) {
        int peer = stream.peer;
        if (round >= buckets.count()) {
            await(Board.Signal.DRAINED, peer, countsOf(posted, Board.Signal.FILLED)[peer] + 1 - buckets.count());
        }
        long offset = buckets.offsetOf(round) + stream.area.sendingOffset();
        long address = offset + (isNear(peer) ? board.outboxes().applyAsLong(rank) : board.farBuckets());
        long bytes = stream.advance((move, first, count, at) -> program.move(move, first, count, address + at));

        if (isExchanged(peer)) {
            exchanged.add(new Swap.End(peer, address, bytes));
        }
        long there = buckets.receivingOffsetOf(round) + stream.area.receivingOffset();
        post(Board.Signal.FILLED, peer, new Program.Put(there, offset, bytes));
    }

    private void receive(Cursor stream, int round) {
        awaitNext(Board.Signal.FILLED, stream.peer);
        long address = inboxOf(stream, round);
        stream.advance((move, first, count, at) -> program.move(move, first, count, address + at));
        post(Board.Signal.DRAINED, stream.peer);
    }

    private long inboxOf(Cursor stream, int round) {
        long bucket = isNear(stream.peer)
                ? board.outboxes().applyAsLong(stream.peer) + buckets.offsetOf(round)
                : board.farBuckets() + buckets.receivingOffsetOf(round);
        return bucket + stream.area.receivingOffset();
    }

    private void post(Board.Signal signal, int peer) {
        post(signal, peer, NOTHING);
    }

    private void post(Board.Signal signal, int peer, Program.Put put) {
        int count = ++countsOf(posted, signal)[peer];
        if (!isExchanged(peer)) {
            met.add(peer);
            long offset = signal.offsetFrom(rank);
            program.post(peer, count, isNear(peer) ? board.signals().applyAsLong(peer) + offset : 0, offset, put);
        }
    }

    private void awaitNext(Board.Signal signal, int peer) {
        await(signal, peer, ++countsOf(awaited, signal)[peer]);
    }

    private void await(Board.Signal signal, int peer, int count) {
        if (!isExchanged(peer)) {
            long signals = isNear(peer) ? board.signals().applyAsLong(rank) : board.farSignals();
            program.await(peer, count, signals + signal.offsetFrom(peer));
        }
    }

    private static int[] countsOf(Map<Board.Signal, int[]> counts, Board.Signal signal) {
        return requireNonNull(counts.get(signal));
    }

    private boolean isNear(int peer) {
        return buckets.cluster().areNear(rank, peer);
    }

    private boolean isExchanged(int peer) {
        return board.twoSided() && !isNear(peer);
    }

    /** A place in a stream. Its two ends cut it alike. */
    private static final class Cursor {
        final int peer;
        final Areas.Area area;
        private final List<Move> moves;
        private int next;
        private long unitsDone;

        interface Cut {
            void accept(Move move, long first, long count, long offset);
        }

        Cursor(int peer, List<Move> moves, Areas.Area area) {
            this.peer = peer;
            this.moves = moves;
            this.area = area;
        }

        boolean isDone() {
            return next == moves.size();
        }

        /** Passes what one round holds, and returns its bytes. */
        long advance(Cut cut) {
            long used = 0;
            while (!isDone()) {
                Move move = moves.get(next);
                long left = move.units() - unitsDone;
                long count = Math.min(left, move.unitsIn(area.bytes() - used));
                if (count > 0) {
                    cut.accept(move, unitsDone, count, used);
                    used += move.wireBytes(count);
                }
                if (count < left) {
                    unitsDone += count;
                    break;
                }
                next++;
                unitsDone = 0;
            }
            return used;
        }
    }
}
