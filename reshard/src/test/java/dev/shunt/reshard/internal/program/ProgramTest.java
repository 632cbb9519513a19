package dev.shunt.reshard.internal.program;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.device.DType;
import dev.shunt.reshard.internal.plan.Catalog;
import dev.shunt.reshard.internal.plan.Cluster;
import dev.shunt.reshard.internal.plan.Cuboid;
import dev.shunt.reshard.internal.plan.Declaration;
import dev.shunt.reshard.internal.plan.Part;
import dev.shunt.reshard.internal.plan.Planner;
import dev.shunt.reshard.internal.plan.RankDeclarations;
import dev.shunt.reshard.internal.plan.Schedule;
import dev.shunt.reshard.internal.plan.View;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Plans with no device. */
class ProgramTest {
    private static final long SOMEWHERE = 1L << 40;
    private static final long EXCHANGE_TAG_BYTES = Long.BYTES;

    @Test
    void bucketsAndChunksTakeEffect() {
        Cluster intranode = new Cluster(List.of(0, 0), false, true);
        Schedule schedule = new Planner(copyOf(1 << 20, intranode), intranode, 0).plan();

        assertThat(programOf(schedule, new Buckets(intranode, 4, 2 << 20), 8192, false)
                        .tiles())
                .isEqualTo(128);
        assertThat(programOf(schedule, new Buckets(intranode, 4, 1 << 20), 1024, false)
                        .tiles())
                .isBetween(1024L, 1026L);
        assertThat(programOf(schedule, new Buckets(intranode, 4, 1 << 10), 8192, false)
                        .tiles())
                .isBetween(1024L, 1100L);
    }

    @Test
    void tilesWidenOnlyWhileEveryWarpGroupKeepsEight() {
        Cluster intranode = new Cluster(List.of(0, 0), false, true);
        Schedule schedule = new Planner(copyOf(1 << 20, intranode), intranode, 0).plan();

        Map.of(1, 256L, 8, 256L, 10, 342L, 16, 512L, 17, 1024L).forEach((blocks, tiles) -> {
            Program program = programOf(schedule, new Buckets(intranode, 4, 2 << 20), 1024, false);
            program.widenTilesFor(blocks);
            assertThat(program.tiles()).as("on %d blocks", blocks).isEqualTo(tiles);
        });
    }

    @Test
    void shardLargerThanFourGibibytesIsCutToFitItsCounters() {
        Cluster intranode = new Cluster(List.of(0, 0), false, true);
        Schedule schedule = new Planner(copyOf((5L << 30) + 1, intranode), intranode, 0).plan();

        assertThat(schedule.first().transfers())
                .allMatch(transfer -> transfer.box().volume() <= 1 << 30);
        assertThat(schedule.linkBytes()).isEqualTo((5L << 30) + 1);
        assertThat(programOf(schedule, new Buckets(intranode, 2, 1 << 26), 1 << 20, false)
                        .launches())
                .hasSize(1);
    }

    @Test
    void overATwoSidedNetworkBothEndsExchangeTheSameSizesInTheSameOrder() {
        Cluster internode = new Cluster(List.of(0, 1), false, true);
        Buckets buckets = new Buckets(internode, 3, 3000);
        Catalog catalog = copyOf(10_001, internode);
        Program sender = programOf(new Planner(catalog, internode, 0).plan(), buckets, 512, true);
        List<Long> sent = sizesOf(sender, ExchangeBuffers::sends);
        Schedule ofReceiver = new Planner(catalog, internode, 1).plan();
        Program receiver = StepScheduler.programOf(
                new Lowering(ofReceiver, buckets, 1, view -> SOMEWHERE, SOMEWHERE),
                buckets,
                windowLayoutOf(true),
                1,
                512);

        assertThat(sizesOf(receiver, ExchangeBuffers::receives)).isEqualTo(sent).hasSizeGreaterThan(10);
        assertThat(sent.stream().mapToLong(Long::longValue).sum()).isEqualTo(10_016 + 2 * EXCHANGE_TAG_BYTES);
        assertThat(List.of(sent.get(0), sent.get(sent.size() - 2))).containsOnly(EXCHANGE_TAG_BYTES);
        assertThat(sizesOf(receiver, ExchangeBuffers::sends))
                .isEqualTo(sizesOf(sender, ExchangeBuffers::receives))
                .containsExactly(EXCHANGE_TAG_BYTES, EXCHANGE_TAG_BYTES);
    }

    private static List<Long> sizesOf(Program program, Function<ExchangeBuffers, List<ExchangeBuffers.End>> ends) {
        return program.launches().stream()
                .map(Program.Launch::buffers)
                .filter(Objects::nonNull)
                .flatMap(buffers -> ends.apply(buffers).stream())
                .map(ExchangeBuffers.End::mostBytes)
                .toList();
    }

    /** Some bytes, from rank 0 to rank 1. */
    private static Catalog copyOf(long bytes, Cluster cluster) {
        long[] shape = {bytes};
        Part part = new Part("w", shape, "", Cuboid.at(new long[1], shape), new long[1]);
        return Catalog.of(
                IntStream.range(0, cluster.ranks())
                        .mapToObj(rank -> new Declaration(
                                0,
                                "w",
                                rank == 1,
                                new View(rank, 0, -1, DType.UINT8, shape, new long[] {1}),
                                List.of(part),
                                null))
                        .map(declaration -> new RankDeclarations(List.of(declaration), List.of()).toBytes())
                        .toList(),
                0);
    }

    private static Program programOf(Schedule schedule, Buckets buckets, int chunkBytes, boolean twoSided) {
        return StepScheduler.programOf(
                new Lowering(schedule, buckets, 0, view -> SOMEWHERE, SOMEWHERE),
                buckets,
                windowLayoutOf(twoSided),
                0,
                chunkBytes);
    }

    private static WindowLayout windowLayoutOf(boolean twoSided) {
        return new WindowLayout(peer -> SOMEWHERE, peer -> SOMEWHERE, SOMEWHERE, SOMEWHERE, twoSided);
    }
}
