package dev.shunt.reshard;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.reshard.internal.plan.Catalog;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.PlanErrors;
import dev.shunt.reshard.internal.plan.Planner;
import dev.shunt.reshard.internal.plan.RankDeclarations;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.reshard.internal.program.ChangeLowering;
import dev.shunt.reshard.internal.program.Lowering;
import dev.shunt.reshard.internal.program.Program;
import dev.shunt.reshard.internal.program.StepScheduler;
import dev.shunt.reshard.internal.program.Tracking;
import dev.shunt.reshard.internal.refit.Baseline;
import dev.shunt.reshard.internal.refit.PassReader;
import dev.shunt.reshard.internal.run.ProgramLauncher;
import dev.shunt.reshard.internal.run.ReshardContext;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.ToLongBiFunction;
import org.jspecify.annotations.Nullable;

/** Takes the ranks through building a plan: declare, check, plan, and load. */
final class PlanCompiler {
    private static final String CALL = "building a plan";

    private final CommunicatorImpl comm;
    private final ReshardConfig config;
    private final ReshardContext context;
    private int plansMade;

    /** The bytes are over all ranks. */
    record Made(
            ProgramLauncher launcher,
            List<Tensor> tensors,
            Cleanup memory,
            long linkBytes,
            long networkBytes,
            PassReader passes) {}

    PlanCompiler(CommunicatorImpl comm, ReshardConfig config, ReshardContext context) {
        this.comm = comm;
        this.config = config;
        this.context = context;
    }

    /** Until it calls {@code onceAccepted}, it does nothing that would spoil a capture. */
    Made make(Request request, Duration deadline, Runnable onceAccepted) {
        comm.collectives().open(CALL, Map.of("the number of earlier plans", plansMade), deadline);
        DeclarationBuilder builder = comm.collectives().together(CALL, () -> new DeclarationBuilder(comm, request));
        Schedule schedule = schedule(builder.declared(), request.changes() != null);
        Buckets buckets = context.buckets();
        Map<List<Object>, Long> pieces = new LinkedHashMap<>();
        Tracking sizing = trackingOf(
                request,
                (piece, bytes) -> {
                    pieces.put(piece, bytes);
                    return Backend.ALIGNMENT;
                },
                Backend.ALIGNMENT);
        Lowering sized = new Lowering(schedule, buckets, comm.rank(), builder::addressOf, Backend.ALIGNMENT, sizing);

        comm.collectives().together(CALL, () -> {
            onceAccepted.run();
            return CALL;
        });
        comm.beginCollective(CALL, Map.of());
        if (comm.collectives().gather(CALL, () -> new byte[sized.needsBuckets() ? 1 : 0]).stream()
                .anyMatch(need -> need.length > 0)) {
            context.ensureBuckets(CALL);
        }
        try (Cleanup onFailure = new Cleanup()) {
            ProgramLauncher launcher = comm.collectives().together(CALL, () -> {
                Allocation scratch =
                        onFailure.add(comm.device().allocateBytes(sized.scratchBytes()), Allocation::release);
                Tracking tracking = allocateTracking(request, pieces, sized, onFailure);
                Lowering lowering = scratch.bytes() == 0 && tracking == null
                        ? sized
                        : new Lowering(schedule, buckets, comm.rank(), builder::addressOf, scratch.address(), tracking);
                Program program = StepScheduler.programOf(
                        lowering, buckets, context.windowLayout(), comm.rank(), config.chunkBytes());
                int blocks = blocksFor(program);
                program.widenTilesFor(blocks);
                return new ProgramLauncher(context, program, scratch, blocks, plansMade, onFailure);
            });
            plansMade++;
            Cluster cluster = buckets.cluster();
            return new Made(
                    launcher,
                    builder.tensors(),
                    onFailure.transfer(),
                    schedule.linkBytes(),
                    schedule.networkBytes(cluster),
                    new PassReader(
                            launcher,
                            schedule,
                            sized,
                            cluster,
                            comm.rank(),
                            context.windowLayout().twoSided()));
        }
    }

    private @Nullable Tracking allocateTracking(
            Request request, Map<List<Object>, Long> pieces, Lowering sized, Cleanup owner) {
        Baseline baseline = request.changes() == null ? null : request.changes().baseline();
        if (baseline != null) {
            baseline.fit(pieces);
        }
        long workBytes = sized.changes().map(ChangeLowering::workBytes).orElse(0L);
        return trackingOf(
                request,
                (piece, bytes) -> requireNonNull(baseline).addressOf(piece),
                workBytes == 0 ? 0 : context.allocateSleepable(workBytes, owner));
    }

    private @Nullable Tracking trackingOf(Request request, ToLongBiFunction<List<Object>, Long> baselines, long work) {
        Request.Changes changes = request.changes();
        return changes == null
                ? null
                : new Tracking(
                        changes.baseline() == null ? (piece, bytes) -> 0 : baselines,
                        work,
                        changes.checksums(),
                        context.windowLayout().twoSided());
    }

    private Schedule schedule(RankDeclarations own, boolean tracks) {
        List<byte[]> all = comm.collectives().gather(CALL, own::toBytes);
        Catalog catalog = Catalog.of(all, comm.rank(), config.strict());
        Planner planner = new Planner(catalog, context.buckets().cluster(), comm.rank(), tracks);
        Schedule schedule = planner.plan();
        if (config.path() == ReshardConfig.Path.DIRECT) {
            PlanErrors.throwIfAny(
                    comm.rank(),
                    planner.stagedTargets().stream()
                            .map(target -> target + " needs staging, but the path is DIRECT:"
                                    + " that needs its source to be intranode, the target (or for a plain copy"
                                    + " the source) in a window, and no dequantizing; use Path.AUTO")
                            .toList());
        }
        return schedule;
    }

    /** Blocks wait for peers, so the grids of all ranks on a GPU must fit on it together. */
    private int blocksFor(Program program) {
        int share = Math.max(1, comm.device().processors() / comm.topology().ranksOnDevice());
        return (int) Math.max(1, Math.min(Math.min(share, config.maxSms().orElse(share)), program.tiles()));
    }
}
