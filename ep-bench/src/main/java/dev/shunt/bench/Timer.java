package dev.shunt.bench;

import dev.shunt.comm.internal.Member;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Stopwatch;
import dev.shunt.test.harness.Noise;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Times work on all ranks at once, by replaying a graph of back-to-back repeats. Its methods are collective.
 *
 * @param repeats in one graph
 * @param replays of the graph; each timed one gives a sample
 */
record Timer(Team team, Stream stream, int repeats, Replays replays) {

    /** The time of one repeat, until the slowest rank is done. */
    Samples time(Runnable work) {
        long[] nanos = new long[replays.timed()];
        try (Graph graph = stream.capture(() -> IntStream.range(0, repeats).forEach(repeat -> work.run()));
                Stopwatch stopwatch = team.device().newStopwatch()) {
            for (int replay = -replays.warmups(); replay < replays.timed(); replay++) {
                team.barrier();
                if (team.device().isCuda()) {
                    graph.launch(stream); // lines the ranks up, and hides the launch of the one that is timed
                }
                stopwatch.start(stream);
                graph.launch(stream);
                stopwatch.stop(stream);
                nanos[Math.max(replay, 0)] = Math.round(stopwatch.elapsedMicros() * 1e3);
                replays.afterEach().run();
            }
        }
        List<long[]> all = gather(nanos);
        return new Samples(IntStream.range(0, replays.timed())
                .mapToObj(replay ->
                        all.stream().mapToLong(rank -> rank[replay]).max().orElseThrow() / 1e3 / repeats)
                .toList());
    }

    /**
     * Times a plain copy that reads and writes as many bytes as the ranks say they must. Ranks that share a GPU make
     * one copy on all of it; on the host each copies its own.
     */
    Samples timeFloor(long movedBytes) {
        Backend device = team.device();
        List<Member> members = team.topology().members();
        long place = device.isCuda()
                ? IntStream.range(0, team.size())
                        .filter(rank -> members.get(rank).sharesDeviceWith(members.get(team.rank())))
                        .findFirst()
                        .orElseThrow()
                : team.rank();
        List<long[]> all = gather(new long[] {place, movedBytes});
        List<Integer> sharing = IntStream.range(0, all.size())
                .filter(rank -> all.get(rank)[0] == place)
                .boxed()
                .toList();
        boolean copies = sharing.get(0) == team.rank();
        long bytes = copies
                ? Copy.bufferBytes(
                        sharing.stream().mapToLong(rank -> all.get(rank)[1]).sum())
                : 0;

        Copy copy = team.collectives().together("the floor", () -> new Copy(device));
        try (Tensor from = device.allocate(DType.UINT8, bytes);
                Tensor to = device.allocate(DType.UINT8, bytes)) {
            Noise.ANY.fill(from, stream);
            return time(copies ? () -> copy.enqueue(from, to, stream) : () -> {});
        }
    }

    /** Every rank's values. */
    List<long[]> gather(long[] values) {
        ByteBuffer mine = ByteBuffer.allocate(values.length * Long.BYTES);
        mine.asLongBuffer().put(values);
        return team.collectives().gather("the benchmark", mine::array).stream()
                .map(bytes -> {
                    long[] theirs = new long[values.length];
                    ByteBuffer.wrap(bytes).asLongBuffer().get(theirs);
                    return theirs;
                })
                .toList();
    }
}
