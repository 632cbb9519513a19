package dev.shunt.reshard;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.internal.Require;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.internal.refit.Baseline;
import dev.shunt.reshard.internal.refit.RankState;
import dev.shunt.reshard.internal.refit.Turn;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * Brings servers' weights up to a trainer's, again and again. Beyond a {@link ReshardPlan}, it knows which version each
 * rank holds, can send only what has changed, and on an {@linkplain Communicator.Builder#elastic() elastic}
 * communicator goes on as replicas die and join. One thread at a time may use it.
 */
public final class Refitter implements AutoCloseable {
    private static final String CATCH_UP = "catchUp";

    private final CommunicatorImpl comm;
    private final RefitPlan plan;
    private final Cleanup registration = new Cleanup();
    private volatile @Nullable Held held;
    private boolean closed;

    private record Held(long version, long stamp) {}

    /** Where a source keeps its copy of what it last sent. */
    public enum Memory {
        /** The communicator's. */
        DEVICE,
        /** Pinned, so each run reads it across PCIe. */
        HOST
    }

    /**
     * How a run has ended, which is the same on every rank.
     *
     * @param updated the ranks whose targets hold the version whole
     * @param sentEverything those that were sent every value, whether it had changed or not
     * @param linkBytes what passed between different ranks, over all ranks
     * @param networkBytes the part of that between nodes
     */
    public record Result(
            long version, Set<Integer> updated, Set<Integer> sentEverything, long linkBytes, long networkBytes) {
        /** The sets are copied, and in order. */
        public Result {
            updated = Collections.unmodifiableSet(new TreeSet<>(Require.nonNull(updated, "updated")));
            sentEverything =
                    Collections.unmodifiableSet(new TreeSet<>(Require.nonNull(sentEverything, "sentEverything")));
        }
    }

    private Refitter(CommunicatorImpl comm, RefitPlan plan) {
        this.comm = comm;
        this.plan = plan;
        comm.closeFirst(this::close, registration);
    }

    /** Meshes name this communicator's ranks. */
    public static Builder builder(Communicator communicator) {
        return new Builder(CommunicatorImpl.of(Require.nonNull(communicator, "communicator")));
    }

    /**
     * For a rank that has sources: sends them as this version, once the stream has passed its earlier work. The first
     * run, and the first after ranks have come or gone, also makes the plan.
     *
     * @throws IllegalArgumentException on every rank, if the plan is unsound; then no target has changed
     * @apiNote Collective, among the ranks that are alive. It blocks, and cannot be captured.
     */
    public Result run(long version, Stream stream) {
        return run(version, Set.of(), stream);
    }

    /**
     * The same, but first it waits up to the deadline for these ranks to join.
     *
     * @apiNote Collective, among the ranks that are alive. It blocks, and cannot be captured.
     */
    public Result run(long version, Set<Integer> expected, Stream stream) {
        Require.noNulls(Require.nonNull(expected, "expected").toArray(), "expected");
        if (expected.stream().anyMatch(rank -> rank < 0 || rank >= comm.size())) {
            throw new IllegalArgumentException("rank " + comm.rank() + ": ranks are from 0 to " + (comm.size() - 1)
                    + ", but run expects " + expected);
        }
        RankState state = new RankState();
        state.version = version;
        state.proposed = ThreadLocalRandom.current().nextLong() | 1;
        return run(state, expected, stream);
    }

    /**
     * For a rank that has only targets: takes whichever version the sources give.
     *
     * @apiNote Collective, among the ranks that are alive. It blocks, and cannot be captured.
     */
    public Result run(Stream stream) {
        Require.nonNull(stream, "stream");
        if (plan.offers()) {
            throw new IllegalArgumentException("rank " + comm.rank() + ": it has sources, so run needs their version");
        }
        return run(new RankState(), Set.of(), stream);
    }

    /**
     * The version that this rank's targets hold whole: none during a run, or after one that failed. Any thread may ask.
     */
    public OptionalLong version() {
        Held now = held;
        return now == null ? OptionalLong.empty() : OptionalLong.of(now.version);
    }

    /**
     * Says that something else has written this rank's targets, so that they hold no version, and get every value next.
     */
    public void invalidate() {
        held = null;
    }

    /**
     * Copies the newest version that any rank of {@code servers} holds to those that do not, with no trainer. They then
     * take the next run's changes like any other. What has scales comes only from a rank with the same layout.
     *
     * @param servers any communicator that is not elastic, such as one of a new replica and a running one
     * @return that version
     * @apiNote Collective over {@code servers}. It blocks and allocates, and cannot be captured.
     */
    public long catchUp(Communicator servers, Stream stream) {
        CommunicatorImpl peers = CommunicatorImpl.of(Require.nonNull(servers, "servers"));
        check(CATCH_UP, stream);
        try (Resharder resharder = Resharder.create(peers, plan.config().withStrict(false))) {
            Held own = held;
            Held newest = newestOf(peers, own);
            boolean gives = newest.equals(own);
            ReshardPlan copy =
                    resharder.build(plan.requestTo(gives ? Request.Role.GIVES_TARGETS : Request.Role.TAKES_TARGETS));
            held = gives ? own : null;
            copy.run(stream);
            stream.synchronize();
            resharder.checkErrors();
            held = plan.wants() ? newest : null;
            return newest.version;
        }
    }

    /** What a source's copy for the comparison takes now. */
    public long baselineBytes() {
        return plan.baselineBytes();
    }

    /** What this rank's buckets, converted values and marks of changes take now. */
    public long stagingBytes() {
        return plan.stagingBytes();
    }

    /**
     * Frees its memory.
     *
     * @apiNote Not collective.
     */
    @Override
    public void close() {
        closed = true;
        registration.close();
        plan.close();
    }

    private Result run(RankState state, Set<Integer> expected, Stream stream) {
        check("run", stream);
        Held before = held;
        state.wants = plan.wants();
        state.held = before == null ? RankState.NO_STAMP : before.stamp;
        Turn last = new RefitRun(comm, plan, state, this::invalidate, stream).finish(expected);
        if (last.updated().contains(comm.rank())) {
            held = new Held(last.version(), last.stamp());
        }
        if (last.failure().isPresent()) {
            throw new ShuntException("rank " + comm.rank() + ": a refit has updated only ranks " + last.updated() + ": "
                    + last.failure().get());
        }
        return new Result(
                last.version(),
                last.updated(),
                last.ranksThat(each -> each.gotAll),
                last.sum(each -> each.linkBytes),
                last.sum(each -> each.networkBytes));
    }

    private void check(String call, Stream stream) {
        Require.nonNull(stream, "stream");
        if (closed) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call + " needs an open refitter");
        }
        if (!comm.device().drives(stream) || ((BackendStream) stream).isCapturing()) {
            throw new IllegalArgumentException("rank " + comm.rank() + ": " + call + " needs an open stream of "
                    + comm.device() + " that is not being captured");
        }
    }

    private static Held newestOf(CommunicatorImpl peers, @Nullable Held own) {
        byte[] message = own == null
                ? new byte[0]
                : ByteBuffer.allocate(2 * Long.BYTES)
                        .putLong(own.version)
                        .putLong(own.stamp)
                        .array();
        return peers.collectives().allGather(CATCH_UP, message).stream()
                .filter(theirs -> theirs.length > 0)
                .map(ByteBuffer::wrap)
                .map(theirs -> new Held(theirs.getLong(), theirs.getLong()))
                .max(Comparator.comparingLong(Held::version))
                .orElseThrow(() -> new IllegalStateException("rank " + peers.rank()
                        + ": catchUp needs a rank that holds a version, but none does; take part in a run instead"));
    }

    /**
     * Entries are as those of a {@link ReshardPlan.Builder}. All ranks must agree on the settings, except the memory.
     */
    public static final class Builder {
        private final CommunicatorImpl comm;
        private final List<Entry> entries = new ArrayList<>();
        private ReshardConfig config = ReshardConfig.defaults();
        private @Nullable Memory baseline;
        private boolean checksum;
        private boolean releasesStaging;

        private Builder(CommunicatorImpl comm) {
            this.comm = comm;
        }

        /** Buckets, SMs and strictness. */
        public Builder config(ReshardConfig settings) {
            config = Require.nonNull(settings, "settings");
            return this;
        }

        /** Sends only the values whose bits differ from the last run's. Each source keeps a copy of what it sends. */
        public Builder changesOnly(Memory memory) {
            baseline = Require.nonNull(memory, "memory");
            return this;
        }

        /** Confirms after each run that targets and sources agree, and sends every value to a target that does not. */
        public Builder checksum(boolean on) {
            checksum = on;
            return this;
        }

        /** Gives the memory of {@link #stagingBytes} back after each run. */
        public Builder releaseStaging(boolean on) {
            releasesStaging = on;
            return this;
        }

        /** See {@link ReshardPlan.Builder#add(String, Shard, Shard)}. */
        public Builder add(String name, Shard source, Shard target) {
            entries.add(Entry.plain(name, source, target));
            return this;
        }

        /** See {@link ReshardPlan.Builder#add(String, Shard, Shard, Recipe)}. */
        public Builder add(String name, Shard source, Shard target, Recipe recipe) {
            entries.add(Entry.quantized(name, source, target, recipe));
            return this;
        }

        /** See {@link ReshardPlan.Builder#addRounded}. */
        public Builder addRounded(String name, Shard source, Shard target) {
            entries.add(Entry.rounded(name, source, target));
            return this;
        }

        /** See {@link ReshardPlan.Builder#addScaled}. */
        public Builder addScaled(String name, Shard source, Shard target, Recipe blocks) {
            entries.add(Entry.scaled(name, source, target, blocks));
            return this;
        }

        /**
         * It holds nothing until it first runs.
         *
         * @apiNote Not collective.
         */
        public Refitter build() {
            Baseline copy = baseline == null ? null : new Baseline(comm.device(), baseline == Memory.HOST);
            Request.Changes changes = copy == null && !checksum ? null : new Request.Changes(copy, checksum);
            Request request = new Request(
                    List.copyOf(entries), List.of(), Request.Place.in(comm), Request.Role.AS_DECLARED, changes);
            return new Refitter(comm, new RefitPlan(comm, config, request, releasesStaging));
        }
    }
}
