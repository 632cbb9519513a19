package dev.shunt.ep;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.Graph;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.EpGroupImpl;
import dev.shunt.ep.internal.Staging;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.internal.Require;
import java.util.List;
import java.util.Set;

/**
 * The ranks of an expert-parallel layer, with their staging. One thread at a time may use a group and its handles.
 *
 * <p>A peer that dies or misses the deadline fails the group for good: later kernels end at once, with counts of zero,
 * and later calls throw. The device stays usable. With {@link EpConfig.Builder#masking} the group goes on without that
 * peer instead.
 */
public sealed interface EpGroup extends AutoCloseable permits EpGroupImpl {
    /**
     * Allocates staging only if the configuration has a budget.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    static EpGroup create(Communicator communicator, EpConfig config) {
        Require.nonNull(communicator, "communicator");
        Require.nonNull(config, "config");
        return EpGroupImpl.create(CommunicatorImpl.of(communicator), config);
    }

    /**
     * The least {@link EpConfig.Builder#stagingBudget} that has room for such a handle on every lane, with all ranks on
     * one node. Without a budget, each lane in use takes its even part of this. Allocates nothing and needs no device.
     */
    static long stagingBytesFor(EpConfig config, int ranks, HandleConfig handle) {
        Require.nonNull(config, "config");
        Require.nonNull(handle, "handle");
        return Staging.budgetFor(Geometry.of(config, ranks, handle));
    }

    /** The same, for nodes with these numbers of ranks.  */
    static long stagingBytesFor(EpConfig config, List<Integer> ranksOfEachNode, HandleConfig handle) {
        Require.nonNull(config, "config");
        Require.nonNull(ranksOfEachNode, "ranksOfEachNode");
        Require.nonNull(handle, "handle");
        return Staging.budgetFor(Staging.geometryOf(config, ranksOfEachNode, handle));
    }

    /**
     * The network buffers of each lane that has such a handle, on each rank. Low latency's are beside its staging and
     * any budget, and high throughput's are part of both. Allocates nothing and needs no device.
     */
    static long networkBytesFor(EpConfig config, List<Integer> ranksOfEachNode, HandleConfig handle) {
        Require.nonNull(config, "config");
        Require.nonNull(ranksOfEachNode, "ranksOfEachNode");
        Require.nonNull(handle, "handle");
        return Staging.sizesOf(Staging.geometryOf(config, ranksOfEachNode, handle))
                .region();
    }

    /** What it was created with. */
    EpConfig config();

    /** The placement that its handles start with. */
    Placement placement();

    /**
     * A handle on lane 0; see {@link #newHandle(HandleConfig)}.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    default EpHandle newHandle(Layout layout) {
        Require.nonNull(layout, "layout");
        return newHandle(HandleConfig.of(layout));
    }

    /**
     * Compiles and loads the handle's kernels, and adds staging if its lane has too little. Live handles
     * and captured graphs stay valid.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    EpHandle newHandle(HandleConfig handle);

    /**
     * The same, but the handle keeps its routing in {@code memory}: at least {@link #handleBytes},
     * aligned to 16, and left alone until the handle's last work has run.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    EpHandle newHandle(HandleConfig handle, Tensor memory);

    /** The device memory in which such a handle keeps its routing. Not collective. */
    long handleBytes(HandleConfig handle);

    /**
     * The staging that this rank holds now, over all lanes. Low latency's network buffers for internode peers are not
     * in it.
     */
    long stagingBytes();

    /**
     * Throws what kernels have reported so far, without synchronizing: to cover a step, synchronize its stream first.
     * Call it after replaying a graph, since a replay makes no other call that could throw.
     *
     * @throws dev.shunt.device.ShuntException for a failed group, every time; for an id out of range or an overflow,
     *     once
     */
    void checkErrors();

    /**
     * What this rank has counted in the operations that have run, replayed graphs included. It is not collective and
     * does not synchronize.
     *
     * @throws IllegalStateException unless {@link EpConfig.Builder#counters} or {@code SHUNT_COUNTERS} turned them on
     */
    Counters counters();

    /**
     * The ranks that this one still counts, in order: all of them, unless there is masking. It does not synchronize, so
     * it covers the steps that have run. A rank that knows that it is masked leaves itself out.
     */
    Set<Integer> activeRanks();

    /**
     * With masking and high throughput: how many operations this rank has given up, since a rank was lost in the middle
     * of their step. Such a dispatch delivers no row, and such a combine gives zeros. It does not synchronize.
     */
    long skippedOperations();

    /**
     * With masking: masks every rank that is not in {@code ranks}, from the next wait on, in captured graphs too. It is
     * not collective and does not synchronize. Only {@link #readmit} makes a masked rank active again.
     */
    void setActiveRanks(Set<Integer> ranks);

    /**
     * With masking: makes every rank active again, and clears the error of those that were masked. Every
     * rank must be alive; for one that is not, see {@link Communicator#admit}. It synchronizes the device. Graphs stay
     * valid; each handle's next step begins with {@code route}.
     *
     * @apiNote Collective. It blocks, and cannot be captured.
     */
    void readmit();

    /**
     * Gives back the device memory of the staging and network buffers, and of the rows from its handles' {@code
     * allocateReceived} and {@code allocateExpertOutput}, whose contents are lost. Their addresses stay reserved, so
     * handles, routing, tensors and graphs are all good after {@link #wake}. Until then calls and {@link Graph#launch}
     * throw, and another framework's graph moves nothing. It synchronizes the device; no split call may be pending.
     *
     * @apiNote Collective. It blocks, and cannot be captured.
     */
    void sleep();

    /**
     * Takes that memory again, if it is asleep. If any rank has too little, all throw, stay asleep and may try again.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    void wake();

    /**
     * Closes the handles and frees the staging. See {@link Graph#launch} for graphs.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();
}
