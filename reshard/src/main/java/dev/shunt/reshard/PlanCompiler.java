package dev.shunt.reshard;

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
import dev.shunt.reshard.internal.program.Lowering;
import dev.shunt.reshard.internal.program.Program;
import dev.shunt.reshard.internal.program.StepScheduler;
import dev.shunt.reshard.internal.run.ProgramLauncher;
import dev.shunt.reshard.internal.run.ReshardContext;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Takes the ranks through building a plan: declare, check, plan, and load. */
final class PlanCompiler {
    private static final String CALL = "building a plan";

    private final CommunicatorImpl team;
    private final ReshardConfig config;
    private final ReshardContext station;
    private int plansMade;

    /** The bytes are over all ranks. */
    record Made(ProgramLauncher launcher, List<Tensor> tensors, Cleanup memory, long linkBytes, long networkBytes) {}

    PlanCompiler(CommunicatorImpl team, ReshardConfig config, ReshardContext station) {
        this.team = team;
        this.config = config;
        this.station = station;
    }

    /** Until it calls {@code onceAccepted}, it does nothing that would spoil a capture. */
    Made make(List<Entry> entries, List<String> errors, Duration deadline, Runnable onceAccepted) {
        team.collectives().open(CALL, Map.of("the number of earlier plans", plansMade), deadline);
        DeclarationBuilder declarer = team.collectives().together(CALL, () -> new DeclarationBuilder(team, entries));
        Schedule schedule = schedule(declarer.manifest(), errors);
        Buckets buckets = station.buckets();
        Lowering sized = new Lowering(schedule, buckets, team.rank(), declarer::addressOf, Backend.ALIGNMENT);

        team.collectives().together(CALL, () -> {
            onceAccepted.run();
            return CALL;
        });
        team.beginCollective(CALL, Map.of());
        if (team.collectives().gather(CALL, () -> new byte[sized.needsBuckets() ? 1 : 0]).stream()
                .anyMatch(need -> need.length > 0)) {
            station.ensureBuckets(CALL);
        }
        try (Cleanup onFailure = new Cleanup()) {
            ProgramLauncher launcher = team.collectives().together(CALL, () -> {
                Allocation scratch =
                        onFailure.add(team.device().allocateBytes(sized.scratchBytes()), Allocation::release);
                Lowering lowering = scratch.bytes() == 0
                        ? sized
                        : new Lowering(schedule, buckets, team.rank(), declarer::addressOf, scratch.address());
                Program program =
                        StepScheduler.programOf(lowering, buckets, station.board(), team.rank(), config.chunkBytes());
                return new ProgramLauncher(station, program, scratch, blocksFor(program), plansMade, onFailure);
            });
            plansMade++;
            Cluster cluster = buckets.cluster();
            return new Made(
                    launcher,
                    declarer.tensors(),
                    onFailure.transfer(),
                    schedule.linkBytes(),
                    schedule.networkBytes(cluster));
        }
    }

    private Schedule schedule(RankDeclarations own, List<String> ofCall) {
        List<String> ownErrors = new ArrayList<>(ofCall);
        ownErrors.addAll(own.errors());
        List<byte[]> all =
                team.collectives().gather(CALL, new RankDeclarations(own.declarations(), ownErrors)::toBytes);
        Catalog catalog = Catalog.of(all, team.rank());
        Planner planner = new Planner(catalog, station.buckets().cluster(), team.rank());
        Schedule schedule = planner.plan();
        if (config.path() == ReshardConfig.Path.DIRECT) {
            PlanErrors.throwIfAny(
                    team.rank(),
                    planner.stagedTargets().stream()
                            .map(target -> target + " needs staging, but the path is DIRECT:"
                                    + " that needs its source to be near, the target (or for a plain copy"
                                    + " the source) in a window, and no dequantizing; use Path.AUTO")
                            .toList());
        }
        return schedule;
    }

    /** Blocks wait for peers, so the grids of all ranks on a GPU must fit on it together. */
    private int blocksFor(Program program) {
        int share = Math.max(1, team.device().processors() / team.topology().ranksOnDevice());
        return (int) Math.max(1, Math.min(Math.min(share, config.maxSms().orElse(share)), program.tiles()));
    }
}
