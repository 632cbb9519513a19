package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.Counters;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.internal.counters.CounterValues;
import dev.shunt.ep.internal.handle.GroupState;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.kernels.internal.args.SenderTables;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import dev.shunt.ep.kernels.internal.placement.Slots;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.internal.Require;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The one implementation of {@link EpGroup}. */
public final class EpGroupImpl implements EpGroup {
    private final CommunicatorImpl comm;
    private final EpConfig config;
    private final int id;
    private final Placement placement;
    private final GroupState state;
    private final List<Lane> lanes;
    private final @Nullable Masking masking;
    private final HandleFactory handles;
    private final Cleanup cleanup;

    /** Part of a collective. */
    private EpGroupImpl(CommunicatorImpl comm, EpConfig config, Placement placement, String call, Cleanup cleanup) {
        this.comm = comm;
        this.config = config;
        this.placement = placement;
        id = comm.collectiveCalls();
        this.cleanup = cleanup;
        state = comm.collectives().together(call, () -> newState(comm, config, placement, cleanup));
        SenderTables tables = comm.collectives().together(call, () -> SenderTables.upload(comm, config, cleanup));
        lanes = IntStream.range(0, config.lanes())
                .mapToObj(lane -> new Lane(state, lane, cleanup))
                .toList();
        masking = config.masking() ? new Masking(state, config.algorithm(), call, cleanup) : null;
        handles = new HandleFactory(state, config, tables, lanes, masking == null ? null : masking.rankMask());
        comm.closeFirst(this::close, cleanup);
        if (masking != null) {
            Map<String, Object> agreed = AgreedSettings.of(config);
            agreed.put("the first placement", Slots.digestOf(placement));
            agreed.put("the collective calls before the creation", id);
            comm.rejoin(new GroupAdmission(state, agreed, masking, lanes, handles), cleanup);
        }
    }

    private static GroupState newState(CommunicatorImpl comm, EpConfig config, Placement placement, Cleanup owner) {
        GroupState state = new GroupState(comm, config, placement, owner);
        CounterBuffer counters = state.counters();
        if (counters != null && Trace.isAvailable()) {
            CounterEvents.publish(counters, comm.rank(), owner);
        }
        return state;
    }

    public static EpGroupImpl create(CommunicatorImpl comm, EpConfig config) {
        String call = "EpGroup.create";
        return Trace.setUp(call, comm.rank(), () -> create(comm, config, call));
    }

    private static EpGroupImpl create(CommunicatorImpl comm, EpConfig config, String call) {
        comm.beginCollective(call, AgreedSettings.of(config));
        if (comm.isElastic() && !config.masking()) {
            throw new IllegalArgumentException(
                    "rank " + comm.rank() + ": a group on an elastic communicator must go on without"
                            + " a rank; use masking(true), or split for a communicator of the ranks that are there");
        }
        Cleanup cleanup = new Cleanup();
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            Placement placement = comm.collectives().together(call, () -> config.placement(comm.size()));
            comm.collectives().agree(call, Map.of("placement", Slots.digestOf(placement)));
            if (comm.topology().multiNode()) {
                refuseZeroCopy(comm, config);
                comm.network(call); // a transport that cannot start is reported now
            }
            EpGroupImpl group = new EpGroupImpl(comm, config, placement, call, cleanup);
            config.stagingBudget().ifPresent(budget -> {
                BufferSizes part =
                        Staging.partOf(budget, config, comm.topology().nodeOfRank());
                group.lanes.forEach(lane -> lane.fix(call, part, onFailure));
            });
            onFailure.transfer();
            return group;
        }
    }

    private static void refuseZeroCopy(CommunicatorImpl comm, EpConfig config) {
        if (config.zeroCopy() == ZeroCopy.ON) {
            throw new IllegalArgumentException(
                    "rank " + comm.rank() + ": zero-copy is ON, which needs every peer to be" + " intranode, but rank "
                            + comm.topology().internodePeers().get(0) + " is internode; use ZeroCopy.AUTO");
        }
    }

    @Override
    public EpConfig config() {
        return config;
    }

    @Override
    public Placement placement() {
        return placement;
    }

    @Override
    public long handleBytes(HandleConfig handle) {
        Require.nonNull(handle, "handle");
        return Staging.sizesOf(Geometry.of(config, comm.topology().nodeOfRank(), handle))
                .kept();
    }

    @Override
    public EpHandle newHandle(HandleConfig handle) {
        Require.nonNull(handle, "handle");
        return Trace.setUp("newHandle", comm.rank(), () -> handles.newHandle(handle, null));
    }

    @Override
    public EpHandle newHandle(HandleConfig handle, Tensor memory) {
        Require.nonNull(handle, "handle");
        Require.nonNull(memory, "memory");
        return Trace.setUp("newHandle", comm.rank(), () -> handles.newHandle(handle, memory));
    }

    /**
     * For {@code deep_ep}'s pools: another handle like the last one, which peers cannot tell from it. Ranks then need
     * not agree on which of the two they use, as when one replays a graph and another runs eagerly.
     */
    public EpHandle newTwin(HandleConfig handle) {
        return Trace.setUp("newHandle", comm.rank(), () -> handles.newTwin(handle));
    }

    @Override
    public long stagingBytes() {
        boolean withRegions = config.algorithm() == Algorithm.HIGH_THROUGHPUT;
        return state.lifetime().hasEnded() || state.lifetime().isAsleep()
                ? 0
                : segmentBytes() + (withRegions ? regionBytes() : 0);
    }

    /** What this rank holds for intranode peers. */
    public long segmentBytes() {
        return lanes.stream().mapToLong(Lane::bytes).sum();
    }

    /** What it holds for internode ones. */
    public long regionBytes() {
        return lanes.stream().mapToLong(Lane::regionBytes).sum();
    }

    @Override
    public void checkErrors() {
        state.checkErrors();
    }

    @Override
    public Counters counters() {
        state.checkOpen("counters");
        CounterBuffer counterBuffer = state.counters("counters");
        return new CounterValues(counterBuffer.rows(), counterBuffer.bytes(), counterBuffer.waited());
    }

    @Override
    public Set<Integer> activeRanks() {
        state.checkOpen("activeRanks");
        Set<Integer> active = new TreeSet<>();
        IntStream.range(0, comm.size())
                .filter(rank -> masking == null || masking.isActive(rank))
                .forEach(active::add);
        return Collections.unmodifiableSet(active);
    }

    @Override
    public long skippedOperations() {
        state.checkOpen("skippedOperations");
        return masking == null ? 0 : masking.rankMask().skippedOperations();
    }

    @Override
    public void setActiveRanks(Set<Integer> ranks) {
        Require.nonNull(ranks, "ranks");
        maskingFor("setActiveRanks").keepOnly(ranks);
    }

    @Override
    public void readmit() {
        state.checkAwake("readmit");
        maskingFor("readmit").readmit(lanes);
        if (config.algorithm() == Algorithm.HIGH_THROUGHPUT) {
            handles.open().forEach(made -> made.handle().placed().voidRouting()); // a masked rank's plan is another
        }
    }

    @Override
    public void sleep() {
        String call = "sleep";
        state.checkOpen(call);
        comm.beginCollective(call, Map.of("the group", id));
        state.memory().sleep(call, () -> {
            state.checkNotFailed();
            lanes.forEach(lane -> lane.checkFree(call, BackendStream.NO_CAPTURE));
        });
    }

    @Override
    public void wake() {
        String call = "wake";
        state.checkOpen(call);
        comm.beginCollective(call, Map.of("the group", id));
        state.memory().wake(call);
    }

    private Masking maskingFor(String call) {
        state.checkOpen(call);
        if (masking == null) {
            throw new IllegalStateException(
                    "rank " + comm.rank() + ": " + call + " needs a group that was created with masking(true)");
        }
        return masking;
    }

    @Override
    public void close() {
        if (state.lifetime().end()) {
            state.guard().shut();
            cleanup.close();
        }
    }
}
