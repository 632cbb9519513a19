package dev.shunt.test.harness.stress;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * Very many steps on one handle, in random order and with random delays. Each is one of a pool, with a batch size and a
 * way of calling of its own, whose results were checked against the reference once and are then compared on the device.
 */
public final class Soak {
    public static final int POOL = 16;

    private static final int SMALL_BATCH = 4;
    private static final int GRAPHS = 8;
    private static final int STEPS_A_GRAPH = 100;
    private static final int EAGER_ONE_IN = 16;
    private static final int STEPS_A_CHECK = 10_000;

    private final GroupFixture fixture;
    private final Cleanup owner;
    private final DeviceCheck deviceCheck;
    private final List<Entry> pool = new ArrayList<>();
    // The same on every rank.
    private final SplittableRandom order = new SplittableRandom(1);

    private record Entry(Step step, Tensor received, Tensor output) {}

    private Soak(GroupFixture fixture, Cleanup owner) {
        this.fixture = fixture;
        this.owner = owner;
        CommunicatorImpl comm = CommunicatorImpl.of(fixture.communicator());
        comm.barrier();
        deviceCheck = comm.collectives()
                .together("the soak", () -> new DeviceCheck(comm.device(), comm.rank(), fixture.stream(), owner));
    }

    /** Collective. */
    public static void run(GroupFixture fixture, HandleConfig handle, Usage usage, long steps) {
        try (Cleanup cleanup = new Cleanup()) {
            Soak soak = new Soak(fixture, cleanup);
            Step first = fixture.newStep(handle, usage);
            for (int seed = 0; seed < POOL; seed++) {
                soak.addToPool(first, seed);
            }
            soak.take(steps);
        }
    }

    private void addToPool(Step first, int seed) {
        SplittableRandom own =
                new SplittableRandom(seed * 4096L + fixture.communicator().rank());
        Split split = List.of(Split.values()).get(own.nextInt(Split.values().length));
        Usage usage = first.usage().withSplit(own.nextBoolean() ? split : Split.NONE);
        Step step = first.sibling(own.nextInt(8) == 0 ? usage.withWindows(Usage.Windows.NONE) : usage);
        EpConfig config = fixture.group().config();
        // Small batches and large ones go different ways: have steps of each kind, and of both together.
        int least = seed % 4 == 1 ? config.maxTokens() * 3 / 4 : 0;
        int most = seed % 4 == 0 ? Math.min(config.maxTokens(), SMALL_BATCH) : config.maxTokens();
        int[] counts =
                order.ints(fixture.communicator().size(), least, most + 1).toArray();
        step.run(Batch.generate(seed, counts, Routers.dropping(Routers.uniform(config.experts(), config.topK()))));
        pool.add(new Entry(step, copyOf(step.received().tokens()), copyOf(step.output())));
    }

    private Tensor copyOf(Tensor tensor) {
        Tensor copy = owner.add(fixture.communicator().device().allocate(DType.UINT8, tensor.bytes()), Tensor::close);
        ((BackendStream) fixture.stream()).copy(tensor.address(), copy.address(), tensor.bytes());
        return copy;
    }

    private void take(long steps) {
        List<Graph> graphs = IntStream.range(0, GRAPHS)
                .mapToObj(index -> fixture.capture(() -> enqueue(STEPS_A_GRAPH)))
                .toList();
        fixture.communicator().barrier();
        pool.forEach(entry -> entry.step.poisonResults()); // they may share a workspace
        fixture.stream().synchronize();
        fixture.communicator().barrier();
        for (long done = 0; done < steps; ) {
            long count = Math.min(STEPS_A_GRAPH, steps - done);
            if (count < STEPS_A_GRAPH || order.nextInt(EAGER_ONE_IN) == 0) {
                enqueue(count);
            } else {
                graphs.get(order.nextInt(GRAPHS)).launch(fixture.stream());
            }
            done += count;
            // A full launch queue would block this thread in the driver, and with it the ranks that it waits for.
            fixture.stream().synchronize();
            if (done % STEPS_A_CHECK == 0 || done == steps) {
                fixture.group().checkErrors();
                Expect.equal(
                        deviceCheck.wrongBytes(),
                        0L,
                        "rank " + fixture.communicator().rank() + ": the number of wrong bytes in " + done + " steps");
            }
        }
    }

    private void enqueue(long steps) {
        for (int i = 0; i < steps; i++) {
            Entry entry = pool.get(order.nextInt(POOL));
            entry.step.route(fixture.stream());
            entry.step.dispatch(fixture.stream());
            deviceCheck.enqueue(entry.step.received().tokens(), entry.received);
            entry.step.combine(fixture.stream());
            deviceCheck.enqueue(entry.step.output(), entry.output);
        }
    }
}
