package dev.shunt.bench.timing;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Times work on all ranks at once, by replaying a graph of back-to-back repeats. Its methods are collective.
 *
 * @param repeats in one graph
 * @param replays of the graph; each timed one gives a sample
 */
public record Timer(CommunicatorImpl comm, Stream stream, int repeats, Replays replays) {

    // Of the graph with a clock between its repeats.
    private static final int MOST_CLOCKED_REPLAYS = 10;

    /** The time of one repeat, until the slowest rank is done; and of single ones, on any rank. */
    public Samples time(Runnable work) {
        Samples means = timeMeans(work);
        return repeats == 1 ? means : means.withClocked(timeSingles(work));
    }

    /** Only the first of those. */
    public Samples timeMeans(Runnable work) {
        long[] nanos = new long[replays.timed()];
        try (Graph graph = stream.capture(() -> IntStream.range(0, repeats).forEach(repeat -> work.run()));
                Stopwatch stopwatch = Stopwatch.of(comm.device(), stream)) {
            for (int replay = -replays.warmups(); replay < replays.timed(); replay++) {
                comm.barrier();
                if (comm.device().isCuda()) {
                    graph.launch(stream); // lines the ranks up, and hides the launch of the one that is timed
                }
                nanos[Math.max(replay, 0)] = stopwatch.nanosOf(() -> graph.launch(stream));
                replays.afterEach().run();
            }
        }
        return slowest(nanos, repeats);
    }

    /** The time of a call that blocks, once each replay, after {@code prepare} has run untimed. */
    public Samples timeCalls(Runnable prepare, Runnable call) {
        long[] nanos = new long[replays.timed()];
        for (int replay = -replays.warmups(); replay < replays.timed(); replay++) {
            prepare.run();
            stream.synchronize();
            comm.barrier();
            long startNs = System.nanoTime();
            call.run();
            nanos[Math.max(replay, 0)] = System.nanoTime() - startNs;
            replays.afterEach().run();
        }
        return slowest(nanos, 1);
    }

    private Samples slowest(long[] nanos, int each) {
        List<long[]> all = gather(nanos);
        return new Samples(IntStream.range(0, replays.timed())
                .mapToObj(replay ->
                        all.stream().mapToLong(rank -> rank[replay]).max().orElseThrow() / 1e3 / each)
                .toList());
    }

    private List<Double> timeSingles(Runnable work) {
        comm.barrier();
        Clock clock = comm.collectives().together("the benchmark", () -> new Clock(comm.device()));
        long[] nanos = new long[Math.min(replays.timed(), MOST_CLOCKED_REPLAYS) * repeats];
        ByteBuffer read = ByteBuffer.allocate((repeats + 1) * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        try (Tensor times = comm.device().allocate(DType.INT64, repeats + 1L);
                Graph graph =
                        stream.capture(() -> IntStream.rangeClosed(0, repeats).forEach(repeat -> {
                            work.run(); // the first lines the ranks up
                            clock.enqueue(times, repeat, stream);
                        }))) {
            for (int first = 0; first < nanos.length; first += repeats) {
                comm.barrier();
                graph.launch(stream);
                graph.launch(stream);
                stream.synchronize();
                times.copyTo(read, stream);
                for (int repeat = 0; repeat < repeats; repeat++) {
                    nanos[first + repeat] = read.getLong((repeat + 1) * Long.BYTES) - read.getLong(repeat * Long.BYTES);
                }
                replays.afterEach().run();
            }
        }
        return gather(nanos).stream()
                .flatMapToLong(Arrays::stream)
                .mapToObj(time -> time / 1e3)
                .toList();
    }

    /** Times a {@link FloorCopy}. */
    public Samples timeFloor(long movedBytes) {
        try (FloorCopy copy = new FloorCopy(this, movedBytes)) {
            return timeMeans(copy::enqueue);
        }
    }

    /** Every rank's values. */
    public List<long[]> gather(long[] values) {
        ByteBuffer mine = ByteBuffer.allocate(values.length * Long.BYTES);
        mine.asLongBuffer().put(values);
        return comm.collectives().gather("the benchmark", mine::array).stream()
                .map(bytes -> {
                    long[] theirs = new long[values.length];
                    ByteBuffer.wrap(bytes).asLongBuffer().get(theirs);
                    return theirs;
                })
                .toList();
    }
}
