package dev.shunt.bench.reshard;

import dev.shunt.reshard.internal.plan.Catalog;
import dev.shunt.reshard.internal.plan.Planner;
import dev.shunt.reshard.internal.plan.RankDeclarations;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.reshard.internal.program.Lowering;
import dev.shunt.reshard.internal.program.StepScheduler;
import dev.shunt.reshard.internal.program.WindowLayout;
import java.util.List;

/** Does one rank's work of building a plan, with no device and no peers. */
public final class DryRun {
    // Stands for every address.
    private static final long SOMEWHERE = 1L << 40;

    private DryRun() {}

    /** From every rank's {@link RankDeclarations#toBytes}. Refuses a plan as a resharder would. */
    public static Schedule plan(List<byte[]> allDeclared, Buckets buckets, int rank, int chunkBytes) {
        Catalog catalog = Catalog.of(allDeclared, rank);
        Schedule schedule = new Planner(catalog, buckets.cluster(), rank).plan();
        Lowering lowering = new Lowering(schedule, buckets, rank, view -> SOMEWHERE * (view.slot() + 1), SOMEWHERE);
        WindowLayout windowLayout = new WindowLayout(peer -> SOMEWHERE, peer -> SOMEWHERE, SOMEWHERE, SOMEWHERE, false);
        StepScheduler.programOf(lowering, buckets, windowLayout, rank, chunkBytes);
        return schedule;
    }
}
