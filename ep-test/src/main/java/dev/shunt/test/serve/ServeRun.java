package dev.shunt.test.serve;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import java.io.PrintWriter;
import java.lang.System.Logger.Level;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;

/** {@code ep_test --serve}: one process of an elastic job, which keeps two replicas of each expert. */
public final class ServeRun {
    private static final int STEPS_A_ROUND = 8;
    private static final int ROUNDS_A_BALANCE = 16;
    private static final int REPLICAS = 2;
    // Each death costs one. This many in a row are no death.
    private static final int MOST_FAILURES = 16;
    private static final int MOST_STARTS = 3;
    private static final long STAGED_EXPERTS = 4;

    private final EpConfig shape;
    private final HandleConfig handle;
    private final Split split;
    private final PrintWriter out;
    private long leftNs;
    private long steps;
    private long incompleteSteps;
    private int roundsAlike;
    private long firstAllocations = -1;
    private long allocations = -1;

    public ServeRun(EpConfig shape, HandleConfig handle, Split split, Duration duration, PrintWriter out) {
        if (shape.hidden() < shape.experts()) {
            throw new IllegalArgumentException(
                    "--serve gives each expert columns of its own, so --hidden must be at least"
                            + " --experts, which is " + shape.experts() + ", but is " + shape.hidden());
        }
        this.shape = shape;
        this.handle = handle;
        this.split = split;
        this.out = out;
        leftNs = duration.toNanos();
    }

    /** If a rank dies before all have set themselves up, they start again. */
    public void run(Supplier<Communicator> connect) {
        for (int start = 1; ; start++) {
            try (Communicator communicator = connect.get()) {
                try (ToyServer server = new ToyServer(
                        communicator,
                        configFor(CommunicatorImpl.of(communicator)),
                        handle,
                        split,
                        STAGED_EXPERTS * shape.hidden())) {
                    serve(CommunicatorImpl.of(communicator), server);
                    report(communicator, server);
                    return;
                } catch (ShuntException e) {
                    if (steps > 0 || start == MOST_STARTS) {
                        throw e;
                    }
                    System.getLogger("dev.shunt").log(Level.WARNING, e.getMessage() + "; starting again");
                }
            }
        }
    }

    // Any rank that starts may be left alone with every expert, in a job small enough for that.
    private EpConfig configFor(CommunicatorImpl comm) {
        int each = (int) Math.min(
                shape.experts(), Sizes.ceilDiv((long) REPLICAS * shape.experts(), Math.max(1, comm.size() - 1)));
        Placement first =
                Placement.contiguous(comm.size(), shape.experts()).withSpareSlots(each * comm.size() - shape.experts());
        return shape.toBuilder().masking(true).counters(true).placement(first).build();
    }

    private void serve(CommunicatorImpl comm, ToyServer server) {
        long endNs = System.nanoTime() + leftNs;
        Batch.Router router = Routers.dropping(Routers.zipf(shape.experts(), shape.topK(), 1.2));
        for (int failures = 0; ; ) {
            roundsAlike = comm.admit() ? 0 : roundsAlike;
            try {
                // The least that any rank has left, so that the job's end outlives the ranks that began it.
                leftNs = -comm.collectives().greatest("--serve", System.nanoTime() - endNs);
                endNs = Math.min(
                        endNs,
                        System.nanoTime() + leftNs + Duration.ofMillis(10).toNanos());
                if (leftNs <= 0 && roundsAlike > 0) {
                    return;
                }
                serveRound(comm, server, router);
                failures = 0;
            } catch (ShuntException e) {
                if (++failures == MOST_FAILURES) {
                    throw e;
                }
                System.getLogger("dev.shunt").log(Level.INFO, String.valueOf(e.getMessage()));
            }
        }
    }

    private void serveRound(CommunicatorImpl comm, ToyServer server, Batch.Router router) {
        List<Integer> present = comm.topology().presentRanks();
        int slots = present.stream()
                .mapToInt(rank -> server.handle().placement().expertsOn(rank).length)
                .sum();
        boolean changed = roundsAlike == 0;
        if (roundsAlike++ % ROUNDS_A_BALANCE == 0 && slots >= shape.experts()) {
            server.rebalance(balancer -> balancer.withLeastReplicas(REPLICAS));
        }
        if (changed) {
            out.println("rank " + comm.rank() + " serves with ranks " + present + ", "
                    + ManagementFactory.getRuntimeMXBean().getUptime() + " ms after its start");
            out.flush();
            if (present.size() == comm.size()) {
                allocations = Allocation.live();
                firstAllocations = firstAllocations < 0 ? allocations : firstAllocations;
            }
        }
        for (int step = 0; step < STEPS_A_ROUND; step++) {
            incompleteSteps += server.step(router, steps++) > 0 ? 1 : 0;
        }
    }

    private void report(Communicator communicator, ToyServer server) {
        Expect.that(
                allocations <= firstAllocations,
                "nothing leaks, but allocations grew from " + firstAllocations + " to " + allocations);
        out.println("PASS rank " + communicator.rank() + ": " + steps + " steps were right, and " + incompleteSteps
                + " of them lacked a lost rank's terms; "
                + server.group().activeRanks().size() + " of " + communicator.size() + " ranks active");
    }
}
