package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.ExchangeBuffers;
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
public final class StepScheduler {
    private static final Program.Put NOTHING = new Program.Put(0, 0, 0, 0);

    private final Buckets buckets;
    private final WindowLayout windowLayout;
    private final int rank;
    private final Program program;
    private final Map<WindowLayout.Signal, int[]> posted = new EnumMap<>(WindowLayout.Signal.class);
    private final Map<WindowLayout.Signal, int[]> awaited = new EnumMap<>(WindowLayout.Signal.class);
    private final Set<Integer> met = new TreeSet<>();

    private StepScheduler(Buckets buckets, WindowLayout windowLayout, int rank, Program program) {
        this.buckets = buckets;
        this.windowLayout = windowLayout;
        this.rank = rank;
        this.program = program;
        for (WindowLayout.Signal signal : WindowLayout.Signal.values()) {
            posted.put(signal, new int[buckets.cluster().ranks()]);
            awaited.put(signal, new int[buckets.cluster().ranks()]);
        }
    }

    public static Program programOf(
            Lowering lowering, Buckets buckets, WindowLayout windowLayout, int rank, int chunkBytes) {
        StepScheduler scheduler =
                new StepScheduler(buckets, windowLayout, rank, new Program(chunkBytes, lowering.counters()));
        List<Phase> phases = lowering.phases();
        IntStream.range(0, phases.size()).forEach(index -> scheduler.script(phases.get(index), index > 0));
        scheduler.met.forEach(scheduler.program::endEpoch);
        scheduler.program.finish();
        return scheduler.program;
    }

    private void script(Phase phase, boolean followsAnother) {
        // The rank's signal to itself is a barrier of its own blocks.
        Set<Integer> peers = phase.peers();
        peers.remove(rank);
        if (followsAnother) {
            peers.add(rank);
        }
        peers.forEach(peer -> post(WindowLayout.Signal.READY, peer));
        program.endStep();

        peers.forEach(peer -> awaitNext(WindowLayout.Signal.READY, peer));
        phase.direct.forEach(move -> program.move(move, 0, move.units(), Move.WIRE));
        phase.kept.forEach(kept -> program.move(kept.move(), 0, kept.move().units(), kept.address()));
        phase.visited.forEach(peer -> post(WindowLayout.Signal.DONE, peer));
        program.endStep();

        if (!phase.sends.isEmpty() || !phase.receives.isEmpty()) {
            scriptRounds(phase);
        }
        phase.visitors.forEach(peer -> awaitNext(WindowLayout.Signal.DONE, peer));
        phase.sends
                .keySet()
                .forEach(peer ->
                        await(WindowLayout.Signal.DRAINED, peer, countsOf(posted, WindowLayout.Signal.FILLED)[peer]));
    }

    private void scriptRounds(Phase phase) {
        BucketAreas areas = new BucketAreas(phase.traffic, buckets, phase.leastAreaBytes);
        List<Cursor> sending = new ArrayList<>();
        List<Cursor> receiving = new ArrayList<>();
        List<Cursor> arriving = new ArrayList<>();
        phase.sends.forEach((peer, moves) -> sending.add(new Cursor(peer, moves, areas.of(rank, peer))));
        phase.receives.forEach((peer, moves) -> {
            BucketAreas.Area area = areas.of(peer, rank);
            receiving.add(new Cursor(peer, moves, area));
            if (isExchanged(peer)) {
                arriving.add(new Cursor(peer, moves, area));
            }
        });

        for (int tick = 0; !sending.isEmpty() || !receiving.isEmpty(); tick++) {
            int round = tick;
            List<ExchangeBuffers.End> sent = new ArrayList<>();
            sending.forEach(stream -> send(stream, round, sent));
            List<ExchangeBuffers.End> arrived = arriving.stream()
                    .map(stream -> new ExchangeBuffers.End(
                            stream.peer,
                            receiveBufferOf(stream, round),
                            stream.advance().stream().mapToLong(Cut::bytes).sum()))
                    .toList();
            exchange(
                    new ExchangeBuffers(sent, arrived),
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
     * Ends the step that packed the data. Plan tags go both ways, ahead of it, as a stream starts and ends: the first
     * shows that the peer runs this plan, and the last that it had not failed when it packed.
     */
    private void exchange(ExchangeBuffers data, Set<Integer> tagged) {
        long signals = windowLayout.signals().applyAsLong(rank);
        int[] exchangeTags = countsOf(posted, WindowLayout.Signal.EXCHANGE_TAG);
        List<ExchangeBuffers.End> sends = new ArrayList<>();
        List<ExchangeBuffers.End> receives = new ArrayList<>();
        for (int peer : tagged) {
            long toSend = signals + WindowLayout.offsetOfExchangeTagFor(peer);
            met.add(peer);
            program.post(peer, ++exchangeTags[peer], toSend, 0, NOTHING);
            sends.add(new ExchangeBuffers.End(peer, toSend, Long.BYTES));
            receives.add(new ExchangeBuffers.End(
                    peer, signals + WindowLayout.Signal.EXCHANGE_TAG.offsetFrom(peer), Long.BYTES));
        }
        program.endStep();
        sends.addAll(data.sends());
        receives.addAll(data.receives());
        program.exchange(new ExchangeBuffers(sends, receives));
        tagged.forEach(peer -> program.await(
                peer, exchangeTags[peer], signals + WindowLayout.Signal.EXCHANGE_TAG.offsetFrom(peer), true));
    }

    private void send(Cursor stream, int round, List<ExchangeBuffers.End> exchanged) {
        int peer = stream.peer;
        if (round >= buckets.count()) {
            await(
                    WindowLayout.Signal.DRAINED,
                    peer,
                    countsOf(posted, WindowLayout.Signal.FILLED)[peer] + 1 - buckets.count());
        }
        long offset = buckets.offsetOf(round) + stream.area.sendingOffset();
        long address = offset
                + (isIntranode(peer) ? windowLayout.sendBuffers().applyAsLong(rank) : windowLayout.internodeBuckets());
        List<Cut> cuts = stream.advance();
        int counter = cuts.get(0).move.kind().isTracked() ? program.newCounter() : 0;
        long bytes = moveAll(cuts, address, counter);

        if (isExchanged(peer)) {
            exchanged.add(new ExchangeBuffers.End(peer, address, bytes));
        }
        long there = buckets.receivingOffsetOf(round) + stream.area.receivingOffset();
        post(WindowLayout.Signal.FILLED, peer, new Program.Put(there, offset, bytes, counter));
    }

    private void receive(Cursor stream, int round) {
        awaitNext(WindowLayout.Signal.FILLED, stream.peer);
        moveAll(stream.advance(), receiveBufferOf(stream, round), 0);
        post(WindowLayout.Signal.DRAINED, stream.peer);
    }

    /** Returns the bytes that have fixed places. Records of changes follow those. */
    private long moveAll(List<Cut> cuts, long address, int counter) {
        long bytes = cuts.stream().mapToLong(Cut::fixedBytes).sum();
        long at = 0;
        for (Cut cut : cuts) {
            program.move(cut.move, cut.first, cut.count, address + at, bytes - at, counter);
            at += cut.fixedBytes();
        }
        return bytes;
    }

    private long receiveBufferOf(Cursor stream, int round) {
        long bucket = isIntranode(stream.peer)
                ? windowLayout.sendBuffers().applyAsLong(stream.peer) + buckets.offsetOf(round)
                : windowLayout.internodeBuckets() + buckets.receivingOffsetOf(round);
        return bucket + stream.area.receivingOffset();
    }

    private void post(WindowLayout.Signal signal, int peer) {
        post(signal, peer, NOTHING);
    }

    private void post(WindowLayout.Signal signal, int peer, Program.Put put) {
        int count = ++countsOf(posted, signal)[peer];
        if (!isExchanged(peer)) {
            met.add(peer);
            long offset = signal.offsetFrom(rank);
            program.post(
                    peer,
                    count,
                    isIntranode(peer) ? windowLayout.signals().applyAsLong(peer) + offset : 0,
                    offset,
                    put);
        }
    }

    private void awaitNext(WindowLayout.Signal signal, int peer) {
        await(signal, peer, ++countsOf(awaited, signal)[peer]);
    }

    private void await(WindowLayout.Signal signal, int peer, int count) {
        if (!isExchanged(peer)) {
            long signals =
                    isIntranode(peer) ? windowLayout.signals().applyAsLong(rank) : windowLayout.internodeSignals();
            program.await(peer, count, signals + signal.offsetFrom(peer), !isIntranode(peer));
        }
    }

    private static int[] countsOf(Map<WindowLayout.Signal, int[]> counts, WindowLayout.Signal signal) {
        return requireNonNull(counts.get(signal));
    }

    private boolean isIntranode(int peer) {
        return buckets.cluster().shareANode(rank, peer);
    }

    private boolean isExchanged(int peer) {
        return windowLayout.twoSided() && !isIntranode(peer);
    }

    /** The units of a move that go in one round. */
    private record Cut(Move move, long first, long count) {
        long bytes() {
            return move.wireBytes(count);
        }

        long fixedBytes() {
            return move.kind().isTracked() ? Tracked.entryBytes(count) : bytes();
        }
    }

    /** A place in a stream. Its two ends cut it alike. */
    private static final class Cursor {
        final int peer;
        final BucketAreas.Area area;
        private final List<Move> moves;
        private int next;
        private long unitsDone;

        Cursor(int peer, List<Move> moves, BucketAreas.Area area) {
            this.peer = peer;
            this.moves = moves;
            this.area = area;
        }

        boolean isDone() {
            return next == moves.size();
        }

        /** Passes what one round holds. */
        List<Cut> advance() {
            List<Cut> cuts = new ArrayList<>();
            long used = 0;
            while (!isDone()) {
                Move move = moves.get(next);
                long left = move.units() - unitsDone;
                long count = Math.min(left, move.unitsIn(area.bytes() - used));
                if (count > 0) {
                    cuts.add(new Cut(move, unitsDone, count));
                    used += move.wireBytes(count);
                }
                if (count < left) {
                    unitsDone += count;
                    break;
                }
                next++;
                unitsDone = 0;
            }
            return cuts;
        }
    }
}
