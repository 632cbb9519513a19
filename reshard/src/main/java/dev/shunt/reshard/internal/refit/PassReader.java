package dev.shunt.reshard.internal.refit;

import dev.shunt.device.Stream;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.program.ChangeLowering;
import dev.shunt.reshard.internal.program.Lowering;
import dev.shunt.reshard.internal.run.ProgramLauncher;
import java.nio.LongBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntPredicate;

/** Tells a plan who needs every element, and reads afterwards what it has sent. */
public final class PassReader {
    private final ProgramLauncher launcher;
    private final boolean tracks;
    private final List<ChangeLowering.Checksum> checksums;
    private final Cluster cluster;
    private final int rank;
    // By peer: what goes in every pass.
    private final long[] fixedBytes;

    public PassReader(
            ProgramLauncher launcher,
            Schedule schedule,
            Lowering lowering,
            Cluster cluster,
            int rank,
            boolean twoSided) {
        this.launcher = launcher;
        this.cluster = cluster;
        this.rank = rank;
        tracks = lowering.changes().isPresent();
        checksums = lowering.changes().map(ChangeLowering::checksums).orElse(List.of());
        fixedBytes = new long[cluster.ranks()];
        Arrays.setAll(
                fixedBytes,
                peer -> schedule.all().between(rank, peer)
                        - (twoSided && !cluster.shareANode(rank, peer)
                                ? 0
                                : schedule.tracked().between(rank, peer)));
    }

    public void begin(IntPredicate needsAll, Stream stream) {
        if (tracks) {
            launcher.begin(needsAll, stream);
        }
    }

    /** Adds a pass that has ended well to a state, in which the plan's ranks have the numbers in {@code ranks}. */
    public void read(RankState state, List<Integer> ranks, Stream stream) {
        LongBuffer counters = tracks
                ? launcher.counters(stream)
                : LongBuffer.allocate(ChangeLowering.FIRST_PEER_COUNTER + cluster.ranks());
        for (int peer = 0; peer < cluster.ranks(); peer++) {
            long bytes = fixedBytes[peer] + counters.get(ChangeLowering.FIRST_PEER_COUNTER + peer);
            state.linkBytes += peer == rank ? 0 : bytes;
            state.networkBytes += cluster.shareANode(rank, peer) ? 0 : bytes;
        }
        for (ChangeLowering.Checksum checksum : checksums) {
            // The odd factor makes the order of pieces count, and loses no bit.
            (checksum.sent() ? state.sent : state.received)
                    .merge(
                            ranks.get(checksum.peer()),
                            counters.get(checksum.counter()),
                            (earlier, next) -> earlier * 0x9e3779b97f4a7c15L + next);
        }
    }
}
