package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.Catalog;
import dev.shunt.reshard.internal.plan.Manifest;
import dev.shunt.reshard.internal.plan.Planner;
import dev.shunt.reshard.internal.plan.Schedule;
import java.util.List;

/** Does one rank's work of building a plan, with no device and no peers. */
public final class DryRun {
    // Stands for every address.
    private static final long SOMEWHERE = 1L << 40;

    private DryRun() {}

    /** From every rank's {@link Manifest#toBytes}. Refuses a plan as a resharder would. */
    public static Schedule plan(List<byte[]> manifests, Buckets buckets, int rank, int chunkBytes) {
        Catalog catalog = Catalog.of(manifests, rank);
        Schedule schedule = new Planner(catalog, buckets.cluster(), rank).plan();
        Lowering lowering = new Lowering(schedule, buckets, rank, view -> SOMEWHERE * (view.slot() + 1), SOMEWHERE);
        Board board = new Board(peer -> SOMEWHERE, peer -> SOMEWHERE, SOMEWHERE, SOMEWHERE, false);
        Scripter.programOf(lowering, buckets, board, rank, chunkBytes);
        return schedule;
    }
}
