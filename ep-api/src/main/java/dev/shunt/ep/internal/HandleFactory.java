package dev.shunt.ep.internal;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.internal.handle.GroupState;
import dev.shunt.ep.internal.handle.HighThroughputHandle;
import dev.shunt.ep.internal.handle.Lane;
import dev.shunt.ep.internal.handle.LowLatencyHandle;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.Segment;
import dev.shunt.ep.kernels.internal.args.SenderTables;
import dev.shunt.ep.kernels.internal.ht.HighThroughput;
import dev.shunt.ep.kernels.internal.ll.LowLatency;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.shape.BufferSizes;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** Makes a group's handles, and grows their lanes to fit them. */
final class HandleFactory {
    private static final AtomicBoolean WARNED_OF_WEIGHTS = new AtomicBoolean();

    private final GroupState group;
    private final CommunicatorImpl comm;
    private final EpConfig config;
    private final SenderTables tables;
    private final List<Lane> lanes;
    private final @Nullable RankMask mask;
    private final List<Made> open = new CopyOnWriteArrayList<>();
    private int handlesMade;

    /** Twins have the same id. */
    record Made(int id, AbstractHandle handle) {}

    HandleFactory(GroupState group, EpConfig config, SenderTables tables, List<Lane> lanes, @Nullable RankMask mask) {
        this.group = group;
        this.config = config;
        this.tables = tables;
        this.lanes = lanes;
        this.mask = mask;
        comm = group.comm();
    }

    /** Collective. With no {@code memory}, the handle takes the group's. */
    EpHandle newHandle(HandleConfig handle, @Nullable Tensor memory) {
        EpHandle made = newHandle(handle, memory, handlesMade);
        handlesMade++;
        return made;
    }

    private EpHandle newHandle(HandleConfig handle, @Nullable Tensor memory, int id) {
        String call = "newHandle";
        group.checkAwake(call);
        comm.beginCollective(call, AgreedSettings.of(config, handle));

        // All ranks have the same values now, so these two refuse on all or on none.
        Geometry geometry = Geometry.of(config, comm.topology().nodeOfRank(), handle);
        checkBudget(geometry);
        warnIfWeightsAreUnsaid(geometry);
        BufferSizes sizes = Staging.sizesOf(geometry);
        Lane lane = lanes.get(handle.lane());
        try (Cleanup onFailure = new Cleanup()) {
            Segment segment = lane.segmentFor(call, sizes.segments(), onFailure);
            Region region = sizes.region() == 0 ? null : lane.regionFor(call, sizes.region(), onFailure);
            LowLatency.Buffers buffers =
                    geometry.isHighThroughput() ? null : lane.buffersFor(call, geometry, onFailure);
            Cleanup owned = onFailure.add(new Cleanup(), Cleanup::close);
            AbstractHandle made = comm.collectives().together(call, () -> {
                DenseTensor kept = memory == null
                        ? group.handleMemory().take(sizes.kept(), owned)
                        : group.handleMemory().borrow(memory, sizes.kept(), comm.rank(), owned);
                Binding binding = new Binding(
                        comm,
                        geometry,
                        group.guard(),
                        lane.signals(),
                        segment,
                        region,
                        kept.address(),
                        tables,
                        Staging.tablesIn(kept.address(), geometry));
                return newHandleOn(new AbstractHandle.Parts(group, lane, binding, kept, owned), buffers, id);
            });
            open.add(owned.add(new Made(id, made), open::remove));
            onFailure.transfer();
            return made;
        }
    }

    List<Made> open() {
        return List.copyOf(open);
    }

    /** Part of an admission, so that later handles get the same ids on all ranks. */
    void agreeOnCount(String call) {
        handlesMade = (int) comm.collectives().greatest(call, handlesMade);
    }

    /** Collective. See {@link EpGroupImpl#newTwin}. */
    EpHandle newTwin(HandleConfig handle) {
        return newHandle(handle, null, handlesMade - 1);
    }

    private AbstractHandle newHandleOn(AbstractHandle.Parts parts, LowLatency.@Nullable Buffers buffers, int id) {
        Binding binding = parts.binding();
        if (buffers == null) {
            return new HighThroughputHandle(parts, new HighThroughput(binding, mask, id));
        }
        return new LowLatencyHandle(parts, new LowLatency(binding, buffers, mask, id));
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
}
