package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Lifetime;
import dev.shunt.device.internal.Trace;
import dev.shunt.ep.Counters;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.internal.handle.HighThroughputHandle;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.internal.handle.LowLatencyHandle;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.ExpertTables;
import dev.shunt.ep.kernels.internal.args.KeptRoutes;
import dev.shunt.ep.kernels.internal.counters.CounterBuffer;
import dev.shunt.ep.kernels.internal.counters.CountersKernel;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.internal.Require;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The one implementation of {@link EpGroup}. */
public final class EpGroupImpl implements EpGroup {
    private static final AtomicBoolean WARNED_OF_WEIGHTS = new AtomicBoolean();

    private final CommunicatorImpl comm;
    private final EpConfig config;
    private final Placement placement;
    private final WaitGuard guard;
    private final ExpertTables tables;
    private final @Nullable CounterBuffer counterBuffer;
    private final EpFaultFormatter formatter;
    private final HandleMemory handleMemory;
    private final List<Lane> lanes = new ArrayList<>();
    private final Cleanup cleanup;
    private int handlesMade;
    private @Nullable Masking masking;
    private int readmissions;
    private final Lifetime lifetime = new Lifetime("an EpGroup", null, null);

    private EpGroupImpl(CommunicatorImpl comm, EpConfig config, Cleanup cleanup) {
        this.comm = comm;
        this.config = config;
        this.cleanup = cleanup;
        placement = config.placement(comm.size());
        formatter = new EpFaultFormatter(comm.rank());
        guard = comm.newWaitGuard(config.timeout().orElse(comm.timeout()), formatter, cleanup);
        counterBuffer =
                config.counters() || comm.counts() ? new CounterBuffer(comm.device(), placement, guard, cleanup) : null;
        if (counterBuffer != null && Trace.isAvailable()) {
            CounterEvents.publish(counterBuffer, comm.rank(), cleanup);
        }
        tables = ExpertTables.upload(comm, config, cleanup);

        handleMemory = new HandleMemory(comm.device(), cleanup);
        for (int lane = 0; lane < config.lanes(); lane++) {
            lanes.add(new Lane(comm, guard, lane, cleanup));
        }
        comm.closeFirst(this::close, cleanup);
    }

    public static EpGroupImpl create(CommunicatorImpl comm, EpConfig config) {
        String call = "EpGroup.create";
        return Trace.setUp(call, comm.rank(), () -> create(comm, config, call));
    }

    private static EpGroupImpl create(CommunicatorImpl comm, EpConfig config, String call) {
        comm.beginCollective(call, agreedFields(config));
        Cleanup cleanup = new Cleanup();
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            Placement placement = comm.collectives().together(call, () -> config.placement(comm.size()));
            comm.collectives().agree(call, Map.of("placement", digestOf(placement)));
            if (comm.topology().multiNode()) {
                refuseZeroCopy(comm, config);
                comm.network(call); // a transport that cannot start is reported now
            }
            EpGroupImpl group = comm.collectives().together(call, () -> new EpGroupImpl(comm, config, cleanup));
            if (config.masking()) {
                group.masking = new Masking(comm, group.guard, call, cleanup);
            }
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

    private static Map<String, Object> agreedFields(EpConfig config) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("algorithm", config.algorithm());
        fields.put("experts", config.experts());
        fields.put("topK", config.topK());
        fields.put("hidden", config.hidden());
        fields.put("maxTokens", config.maxTokens());
        fields.put("dtype", config.dtype());
        fields.put(
                "chunkTokens",
                config.chunkTokens().isPresent() ? config.chunkTokens().getAsInt() : "none");
        fields.put("lanes", config.lanes());
        fields.put("transfer", config.transfer());
        fields.put("zeroCopy", config.zeroCopy());
        fields.put("expertIds", config.expertIds());
        fields.put("masking", config.masking());
        fields.put(
                "stagingBudget",
                config.stagingBudget().isPresent() ? config.stagingBudget().getAsLong() : "none");
        return fields;
    }

    private static Map<String, Object> agreedFields(EpConfig config, HandleConfig handle) {
        Map<String, Object> fields = agreedFields(config);
        fields.put("layout", handle.layout());
        fields.put("lane", handle.lane());
        fields.put("the handle's maxTokens", handle.maxTokens().orElse(config.maxTokens()));
        fields.put("alignment", handle.alignment());
        fields.put("capacity", handle.capacity().isPresent() ? handle.capacity().getAsInt() : "none");
        fields.put("overflow", handle.overflow());
        boolean byDefault = config.algorithm() == Algorithm.LOW_LATENCY && handle.layout() == Layout.EXPERT_MAJOR;
        fields.put("weightsInCombine", handle.statedWeightsInCombine().orElse(byDefault));
        fields.put(
                "the dispatch recipe",
                handle.dispatchRecipe().map(Object::toString).orElse("none"));
        fields.put("forwarding", handle.forwarding().map(Object::toString).orElse("none"));
        fields.put("the combine format", handle.combineFormat());
        fields.put("workspace", handle.workspace());
        return fields;
    }

    private static String digestOf(Placement placement) {
        ByteBuffer table = ByteBuffer.allocate(placement.experts() * Integer.BYTES);
        IntStream.range(0, placement.experts()).forEach(expert -> table.putInt(placement.rankOf(expert)));
        return "table " + UUID.nameUUIDFromBytes(table.array());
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
        return Trace.setUp("newHandle", comm.rank(), () -> newHandleIn(handle, null));
    }

    @Override
    public EpHandle newHandle(HandleConfig handle, Tensor memory) {
        Require.nonNull(handle, "handle");
        Require.nonNull(memory, "memory");
        return Trace.setUp("newHandle", comm.rank(), () -> newHandleIn(handle, memory));
    }

    private EpHandle newHandleIn(HandleConfig handle, @Nullable Tensor memory) {
        String call = "newHandle";
        checkOpen(call);
        comm.beginCollective(call, agreedFields(config, handle));

        // All ranks have the same values now, so these two refuse on all or on none.
        Geometry geometry = Geometry.of(config, comm.topology().nodeOfRank(), handle);
        checkBudget(geometry);
        warnIfWeightsAreUnsaid(geometry);
        BufferSizes sizes = Staging.sizesOf(geometry);
        Lane lane = lanes.get(handle.lane());
        try (Cleanup onFailure = new Cleanup()) {
            Window segment = lane.segmentFor(call, sizes.segment(), onFailure);
            Region region = sizes.region() == 0 ? null : lane.regionFor(call, sizes.region(), onFailure);
            LowLatency.Buffers buffers =
                    geometry.isHighThroughput() ? null : lane.buffersFor(call, geometry, onFailure);
            Cleanup owned = onFailure.add(new Cleanup(), Cleanup::close);
            AbstractHandle made = comm.collectives().together(call, () -> {
                DenseTensor kept = memory == null
                        ? handleMemory.take(sizes.kept(), owned)
                        : handleMemory.borrow(memory, sizes.kept(), comm.rank(), owned);
                Binding binding =
                        new Binding(comm, geometry, guard, lane.signals(), segment, region, kept.address(), tables);
                return newHandleOn(new AbstractHandle.Parts(this, lane, binding, kept, owned), buffers);
            });
            onFailure.transfer();
            handlesMade++;
            return made;
        }
    }

    private AbstractHandle newHandleOn(AbstractHandle.Parts parts, LowLatency.@Nullable Buffers buffers) {
        Binding binding = parts.binding();
        if (buffers == null) {
            return new HighThroughputHandle(parts, new HighThroughput(binding, handlesMade));
        }
        return new LowLatencyHandle(
                parts, new LowLatency(binding, buffers, masking == null ? null : masking.rankMask(), handlesMade));
    }

    public HandleMemory handleMemory() {
        return handleMemory;
    }

    /** Null unless counters are on. */
    @Nullable
    public CountersKernel newCountersKernel(Binding binding, KeptRoutes routes) {
        return counterBuffer == null ? null : new CountersKernel(binding, routes, counterBuffer);
    }

    private static void warnIfWeightsAreUnsaid(Geometry geometry) {
        boolean unsaid = geometry.handle().statedWeightsInCombine().isEmpty();
        if (unsaid && geometry.isHighThroughput() && geometry.isExpertMajor() && !WARNED_OF_WEIGHTS.getAndSet(true)) {
            System.getLogger("dev.shunt")
                    .log(
                            Level.WARNING,
                            "with high throughput, expert-major combine does not apply the weights, though with low"
                                    + " latency it does; say which you mean with"
                                    + " HandleConfig.withWeightsInCombine(true or false)");
        }
    }

    private void checkBudget(Geometry geometry) {
        long needed = Staging.budgetFor(geometry);
        long budget = config.stagingBudget().orElse(needed);
        if (budget < needed) {
            throw new IllegalArgumentException("rank " + comm.rank() + ": this handle needs a stagingBudget of "
                    + needed + " bytes, but the group was created with " + budget
                    + "; raise it, or use fewer lanes or tokens");
        }
    }

    @Override
    public long stagingBytes() {
        boolean withRegions = config.algorithm() == Algorithm.HIGH_THROUGHPUT;
        return lifetime.hasEnded() ? 0 : segmentBytes() + (withRegions ? regionBytes() : 0);
    }

    /** What this rank holds for intranode peers. */
    public long segmentBytes() {
        return lanes.stream().mapToLong(Lane::bytes).sum();
    }

    /** What it holds for internode ones. */
    public long regionBytes() {
        return lanes.stream().mapToLong(Lane::regionBytes).sum();
    }

    /** What this rank's proxy has sent from a lane, once it has caught up with the kernels that have ended. */
    public long sentBytes(int lane) {
        ((ProxyNetwork) comm.network("counting bytes")).flush();
        return lanes.get(lane).signals().ring().sentBytes();
    }

    @Override
    public void checkErrors() {
        checkHealthy("checkErrors");
        Fault fault = guard.takeInputFault();
        if (fault != null) {
            throw new ShuntException("rank " + comm.rank() + ": " + formatter.describe(fault, guard.timeout()));
        }
    }

    @Override
    public Counters counters() {
        checkOpen("counters");
        if (counterBuffer == null) {
            throw new IllegalStateException("rank " + comm.rank()
                    + ": counters needs a group that was created with counters(true), or SHUNT_COUNTERS=1");
        }
        return new CounterValues(counterBuffer.rows(), counterBuffer.bytes(), counterBuffer.waited());
    }

    @Override
    public Set<Integer> activeRanks() {
        checkOpen("activeRanks");
        Set<Integer> active = new TreeSet<>();
        IntStream.range(0, comm.size())
                .filter(rank -> masking == null || masking.isActive(rank))
                .forEach(active::add);
        return Collections.unmodifiableSet(active);
    }

    @Override
    public void setActiveRanks(Set<Integer> ranks) {
        Require.nonNull(ranks, "ranks");
        maskingFor("setActiveRanks").keepOnly(ranks);
    }

    @Override
    public void readmit() {
        maskingFor("readmit").readmit(lanes);
        readmissions++;
    }

    /** What a handle had in hand before the last of these is void. */
    public int readmissions() {
        return readmissions;
    }

    private Masking maskingFor(String call) {
        checkOpen(call);
        if (masking == null) {
            throw new IllegalStateException(
                    "rank " + comm.rank() + ": " + call + " needs a group that was created with masking(true)");
        }
        return masking;
    }

    public void checkHealthy(String call) {
        checkOpen(call);
        String failure = guard.failure();
        if (failure != null) {
            throw new ShuntException("rank " + comm.rank() + ": " + failure);
        }
    }

    void checkOpen(String call) {
        if (!lifetime.use()) {
            throw new IllegalStateException("rank " + comm.rank() + ": " + call + " needs an open group");
        }
    }

    public CommunicatorImpl comm() {
        return comm;
    }

    @Override
    public void close() {
        if (lifetime.end()) {
            guard.shut();
            cleanup.close();
        }
    }
}
