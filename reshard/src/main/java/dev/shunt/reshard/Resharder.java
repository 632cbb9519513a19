package dev.shunt.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Trace;
import dev.shunt.internal.Require;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.reshard.internal.run.ReshardContext;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Moves tensors between the ranks of a communicator, from one sharding to another. One thread at a time may use it and
 * its plans.
 *
 * <p>The three one-shot calls are collective: each builds a plan of one entry, runs it, and keeps it until the next.
 * They wait for the one before, allocate, and so cannot be captured. For work that repeats, build a {@link #plan}.
 */
public final class Resharder implements AutoCloseable {
    private static final String ONE_SHOT = "tensor";

    private final CommunicatorImpl comm;
    private final int id;
    private final Duration timeout;
    private final ReshardContext context;
    private final PlanCompiler compiler;
    private final Cleanup cleanup;
    private final Set<ReshardPlan> plans = ConcurrentHashMap.newKeySet();

    // Runs share the buckets, so each waits for this stream, which then waits for it.
    private final Stream order;
    private @Nullable ReshardPlan lastOneShot;
    private boolean closed;

    private Resharder(CommunicatorImpl comm, ReshardConfig config, String call, Cleanup cleanup) {
        this.comm = comm;
        this.cleanup = cleanup;
        id = comm.collectiveCalls();
        Topology topology = comm.topology();
        Cluster cluster = new Cluster(
                topology.nodeOfRank(),
                topology.oneDevice() && comm.device().isCuda(),
                config.path() != ReshardConfig.Path.STAGED);
        Buckets buckets = Buckets.of(cluster, config.buckets(), config.bucketBytes());
        timeout = config.timeout().orElse(comm.timeout());
        context = new ReshardContext(comm, buckets, timeout, call, cleanup);
        compiler = new PlanCompiler(comm, config, context);
        order = comm.collectives()
                .together(call, () -> cleanup.add(comm.device().newStream(), Stream::close));
        comm.closeFirst(this::close, cleanup);
    }

    /**
     * With the default settings.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public static Resharder create(Communicator communicator) {
        return create(communicator, ReshardConfig.defaults());
    }

    /**
     * Buckets are allocated with the first plan that needs them.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public static Resharder create(Communicator communicator, ReshardConfig config) {
        Require.nonNull(communicator, "communicator");
        Require.nonNull(config, "config");
        String call = "Resharder.create";
        CommunicatorImpl comm = CommunicatorImpl.of(communicator);
        if (comm.isElastic()) {
            throw new IllegalArgumentException(
                    "rank " + comm.rank() + ": a resharder needs all of its ranks, so it cannot"
                            + " be on an elastic communicator; use split, which gives one of the ranks that are there");
        }
        comm.beginCollective(
                call,
                new TreeMap<>(Map.of(
                        "buckets",
                        config.buckets(),
                        "bucketBytes",
                        config.bucketBytes().isPresent() ? config.bucketBytes().getAsInt() : "none",
                        "path",
                        config.path(),
                        "strict",
                        config.strict())));
        Cleanup cleanup = new Cleanup();
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            Resharder resharder = Trace.setUp(call, comm.rank(), () -> new Resharder(comm, config, call, cleanup));
            onFailure.transfer();
            return resharder;
        }
    }

    /** It holds nothing until it is built. */
    public ReshardPlan.Builder plan() {
        return new ReshardPlan.Builder(this);
    }

    /**
     * See {@link ReshardPlan.Builder#add(String, Shard, Shard)}.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void reshard(Shard source, Shard target, Stream stream) {
        Require.nonNull(stream, "stream");
        runOnce(Entry.plain(ONE_SHOT, source, target), stream);
    }

    /**
     * See {@link ReshardPlan.Builder#addScaled}.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void reshardScaled(Shard source, Shard target, Recipe blocks, Stream stream) {
        Require.nonNull(stream, "stream");
        runOnce(Entry.scaled(ONE_SHOT, source, target, blocks), stream);
    }

    /**
     * See {@link ReshardPlan.Builder#add(String, Shard, Shard, Recipe)}.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void reshardQuantized(Shard source, Shard target, Recipe recipe, Stream stream) {
        Require.nonNull(stream, "stream");
        runOnce(Entry.quantized(ONE_SHOT, source, target, recipe), stream);
    }

    /** What this rank's buckets take now. */
    public long stagingBytes() {
        return context.stagingBytes();
    }

    /**
     * Throws if a run has failed, as far as kernels have reported: to cover a run, synchronize its stream first. After
     * a failure its targets are undefined, the buckets are released, and every call throws.
     */
    public void checkErrors() {
        checkOpen();
        if (context.isAsleep()) {
            throw new IllegalStateException("rank " + comm.rank() + ": the resharder is asleep; call wake first");
        }
        checkNotFailed();
    }

    /**
     * Gives back the device memory of its buckets, and keeps their addresses, so that plans and graphs are good after
     * {@link #wake}. Until then calls and {@link Graph#launch} throw, and another framework's graph moves nothing. It
     * synchronizes the device.
     *
     * @apiNote Collective. It blocks, and cannot be captured.
     */
    public void sleep() {
        checkOpen();
        comm.beginCollective("sleep", Map.of("the resharder", id));
        context.memory().sleep("sleep", this::checkNotFailed);
    }

    /**
     * Takes that memory again, if it is asleep. If any rank has too little, all throw, stay asleep and may try again.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    public void wake() {
        checkOpen();
        comm.beginCollective("wake", Map.of("the resharder", id));
        context.memory().wake("wake");
    }

    private void checkOpen() {
        if (closed) {
            throw new IllegalStateException("rank " + comm.rank() + ": the resharder is closed");
        }
    }

    private void checkNotFailed() {
        String failure = context.failure();
        if (failure != null) {
            // Each later wait ends at once, so this is short.
            ((BackendStream) order).drain();
            context.releaseBuckets();
            throw new ShuntException("rank " + comm.rank() + ": " + failure
                    + ". The targets are undefined; close this resharder, and create another");
        }
    }

    /**
     * Waits for its runs, and closes its plans.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    public void close() {
        context.shut();
        try {
            List.copyOf(plans).forEach(ReshardPlan::close);
        } finally {
            closed = true;
            cleanup.close();
        }
    }

    private void runOnce(Entry entry, Stream stream) {
        List<String> errors = new ArrayList<>();
        if (!comm.device().drives(stream)) {
            errors.add("rank " + comm.rank() + " needs an open stream of " + comm.device());
        } else if (((BackendStream) stream).isCapturing()) {
            errors.add("rank " + comm.rank() + " is capturing its stream, but a one-shot call allocates;"
                    + " build a plan first, and capture its run");
        }
        ReshardPlan previous = lastOneShot;
        lastOneShot =
                build(Request.of(List.of(entry), errors, comm), timeout, previous == null ? () -> {} : previous::close);
        lastOneShot.run(stream);
    }

    ReshardPlan build(List<Entry> entries) {
        return build(Request.of(entries, List.of(), comm));
    }

    ReshardPlan build(Request request) {
        return build(request, comm.timeout(), () -> {});
    }

    /** Why runs have failed, if they have. Unlike {@link #checkErrors}, it waits for nothing. */
    @Nullable
    String failure() {
        return context.failure();
    }

    boolean isAsleep() {
        return context.isAsleep();
    }

    /** Ranks have {@code deadline} to arrive. {@code onceAccepted} runs when the plan is known to be sound. */
    private ReshardPlan build(Request request, Duration deadline, Runnable onceAccepted) {
        checkErrors();
        ReshardPlan plan = new ReshardPlan(
                this,
                Trace.setUp("ReshardPlan.build", comm.rank(), () -> compiler.make(request, deadline, onceAccepted)));
        plans.add(plan);
        return plan;
    }

    /** Returns how much it enqueued. */
    int run(PlanCompiler.Made plan, Stream stream) {
        Trace.Span span = Trace.operation();
        checkErrors();
        if (!comm.device().drives(stream)) {
            throw new IllegalArgumentException(
                    "rank " + comm.rank() + ": run needs an open stream of " + comm.device());
        }
        for (int index = 0; index < plan.tensors().size(); index++) {
            if (!DenseTensor.of(plan.tensors().get(index)).use()) {
                throw new IllegalStateException("rank " + comm.rank() + ": run needs "
                        + plan.tensors().get(index) + ", which has been closed since the plan was built");
            }
        }
        boolean eager = !((BackendStream) stream).isCapturing();
        if (eager) {
            stream.waitFor(order);
        }
        int launches = plan.launcher().run(stream);
        if (eager) {
            order.waitFor(stream);
        }
        span.end("reshard", comm.rank(), launches);
        return launches;
    }

    void release(ReshardPlan plan) {
        if (plans.remove(plan)) {
            ((BackendStream) order).drain();
        }
    }
}
