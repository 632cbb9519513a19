package dev.shunt.ep.internal;

import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.ExpertTables;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.HandleLayout;
import dev.shunt.ep.kernels.internal.LowLatency;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.IntStream;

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
                team.network(call); // a transport that cannot start is reported now
            }
            Group group = team.collectives().together(call, () -> new Group(team, config, cleanup));
            config.stagingBudget().ifPresent(budget -> group.lanes.forEach(lane -> lane.fix(call, config, budget)));
            onFailure.transfer();
            return group;
        }
    }

    private static Map<String, Object> agreedFields(EpConfig config) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("experts", config.experts());
        fields.put("topK", config.topK());
        fields.put("hidden", config.hidden());
        fields.put("maxTokens", config.maxTokens());
        fields.put("dtype", config.dtype());
        fields.put("lanes", config.lanes());
        fields.put("transfer", config.transfer());
        fields.put("zeroCopy", config.zeroCopy());
        fields.put("expertIds", config.expertIds());
        fields.put(
                "stagingBudget",
                config.stagingBudget().isPresent() ? config.stagingBudget().getAsLong() : "none");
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
    public EpHandle newHandle(HandleConfig handle) {
        String call = "newHandle";
        checkOpen(call);
        Map<String, Object> fields = agreedFields(config);
        fields.put("layout", handle.layout());
        fields.put("lane", handle.lane());
        fields.put("the handle's maxTokens", handle.maxTokens().orElse(config.maxTokens()));
        team.beginCollective(call, fields);

        // All ranks have the same values now, so these two refuse on all or on none.
        Geometry geometry = Geometry.of(config, team.size(), handle);
        Lane lane = lanes.get(handle.lane());
        Window segment = lane.segmentFor(call, geometry);

        Region mailboxes = lane.mailboxesFor(call, geometry);

        int id = handlesMade++;
        try (Cleanup owned = new Cleanup()) {
            LowLatency kernels = team.collectives().together(call, () -> {
                long kept = handleMemory.take(HandleLayout.of(geometry).bytes(), owned);
                return new LowLatency(
                        new Binding(team, geometry, watch, lane.signals(), segment, mailboxes, kept, tables), id);
            });
            return new Handle(this, lane, geometry, kernels, owned.transfer());
        }
    }

    @Override
    public long stagingBytes() {
        return closed ? 0 : lanes.stream().mapToLong(Lane::bytes).sum();
    }

    /** What this rank holds for far peers, beside its staging. */
    public long mailboxBytes() {
        return lanes.stream().mapToLong(Lane::mailboxBytes).sum();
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
