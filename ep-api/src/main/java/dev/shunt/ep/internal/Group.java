package dev.shunt.ep.internal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;
import dev.shunt.comm.internal.far.ProxyNetwork;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.config.ZeroCopy;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.ExpertTables;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.Needs;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The one implementation of {@link EpGroup}. */
public final class Group implements EpGroup {
    private final Team team;
    private final EpConfig config;
    private final Placement placement;
    private final Watch watch;
    private final ExpertTables tables;
    private final FaultReporter faults;
    private final HandleMemory handleMemory;
    private final List<Lane> lanes = new ArrayList<>();
    private final Cleanup cleanup;
    private int handlesMade;
    private boolean closed;

    private Group(Team team, EpConfig config, Cleanup cleanup) {
        this.team = team;
        this.config = config;
        this.cleanup = cleanup;
        placement = config.placement(team.size());
        watch = team.newWatch(config.timeout().orElse(team.timeout()), cleanup);
        tables = ExpertTables.upload(team, config, cleanup);
        faults = new FaultReporter(team.rank(), watch);
        handleMemory = new HandleMemory(team.device(), cleanup);
        for (int lane = 0; lane < config.lanes(); lane++) {
            lanes.add(new Lane(team, watch, lane, cleanup));
        }
        team.closeFirst(this::close, cleanup);
    }

    public static Group create(Team team, EpConfig config) {
        String call = "EpGroup.create";
        team.beginCollective(call, agreedFields(config));
        Cleanup cleanup = new Cleanup();
        try (Cleanup onFailure = new Cleanup()) {
            onFailure.add(cleanup::close);
            Placement placement = team.collectives().together(call, () -> config.placement(team.size()));
            team.collectives().agree(call, Map.of("placement", digestOf(placement)));
            if (team.topology().anyFar()) {
                refuseZeroCopy(team, config);
                team.network(call); // a transport that cannot start is reported now
            }
            Group group = team.collectives().together(call, () -> new Group(team, config, cleanup));
            config.stagingBudget().ifPresent(budget -> {
                Needs part = Staging.partOf(budget, config, team.topology().nodeOfRank());
                group.lanes.forEach(lane -> lane.fix(call, part));
            });
            onFailure.transfer();
            return group;
        }
    }

    private static void refuseZeroCopy(Team team, EpConfig config) {
        if (config.zeroCopy() == ZeroCopy.ON) {
            throw new IllegalArgumentException("rank " + team.rank() + ": zero-copy is ON, which needs every peer to be"
                    + " near, but rank " + team.topology().farPeers().get(0) + " is far; use ZeroCopy.AUTO");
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
        fields.put("weightsInCombine", handle.weightsInCombine());
        fields.put(
                "the dispatch recipe",
                handle.dispatchRecipe().map(Object::toString).orElse("none"));
        fields.put("forwarding", handle.forwarding().map(Object::toString).orElse("none"));
        fields.put("the combine format", handle.combineFormat());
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
        return Staging.needsOf(Geometry.of(config, team.topology().nodeOfRank(), handle))
                .kept();
    }

    @Override
    public EpHandle newHandle(HandleConfig handle) {
        return newHandleIn(handle, null);
    }

    @Override
    public EpHandle newHandle(HandleConfig handle, Tensor memory) {
        return newHandleIn(handle, requireNonNull(memory));
    }

    private EpHandle newHandleIn(HandleConfig handle, @Nullable Tensor memory) {
        String call = "newHandle";
        checkOpen(call);
        team.beginCollective(call, agreedFields(config, handle));

        // All ranks have the same values now, so these two refuse on all or on none.
        Geometry geometry = Geometry.of(config, team.topology().nodeOfRank(), handle);
        checkBudget(geometry);
        Needs needs = Staging.needsOf(geometry);
        Lane lane = lanes.get(handle.lane());
        Window segment = lane.segmentFor(call, needs.segment());
        Region region = needs.region() == 0 ? null : lane.regionFor(call, needs.region());
        int id = handlesMade++;
        try (Cleanup onFailure = new Cleanup()) {
            Cleanup owned = onFailure.add(new Cleanup(), Cleanup::close);
            Handle made = team.collectives().together(call, () -> {
                long kept = memory == null
                        ? handleMemory.take(needs.kept(), owned)
                        : handleMemory.borrow(memory, needs.kept(), team.rank());
                Binding binding = new Binding(team, geometry, watch, lane.signals(), segment, region, kept, tables);
                Handle.Parts parts = new Handle.Parts(this, lane, geometry, memory, owned);
                return geometry.isHighThroughput()
                        ? new HighThroughputHandle(parts, new HighThroughput(binding, id))
                        : new LowLatencyHandle(parts, new LowLatency(binding, id));
            });
            onFailure.transfer();
            return made;
        }
    }

    private void checkBudget(Geometry geometry) {
        long needed = Staging.budgetFor(geometry);
        long budget = config.stagingBudget().orElse(needed);
        if (budget < needed) {
            throw new IllegalArgumentException("rank " + team.rank() + ": this handle needs a stagingBudget of "
                    + needed + " bytes, but the group was created with " + budget
                    + "; raise it, or use fewer lanes or tokens");
        }
    }

    @Override
    public long stagingBytes() {
        boolean withRegions = config.algorithm() == Algorithm.HIGH_THROUGHPUT;
        return closed ? 0 : segmentBytes() + (withRegions ? regionBytes() : 0);
    }

    /** What this rank holds for near peers. */
    public long segmentBytes() {
        return lanes.stream().mapToLong(Lane::bytes).sum();
    }

    /** What it holds for far ones. */
    public long regionBytes() {
        return lanes.stream().mapToLong(Lane::regionBytes).sum();
    }

    /** What this rank's proxy has sent from a lane, once it has caught up with the kernels that have ended. */
    public long sentBytes(int lane) {
        ((ProxyNetwork) team.network("counting bytes")).flush();
        return lanes.get(lane).signals().ring().sentBytes();
    }

    @Override
    public void checkErrors() {
        checkHealthy("checkErrors");
        faults.throwIfInputWasBad();
    }

    void checkHealthy(String call) {
        checkOpen(call);
        faults.throwIfFailed();
    }

    void checkOpen(String call) {
        if (closed) {
            throw new IllegalStateException("rank " + team.rank() + ": " + call + " needs an open group");
        }
    }

    Team team() {
        return team;
    }

    @Override
    public void close() {
        closed = true;
        cleanup.close();
    }
}
