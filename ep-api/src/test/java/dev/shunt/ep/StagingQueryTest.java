package dev.shunt.ep;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Transfer;
import dev.shunt.ep.internal.Staging;
import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.Test;

class StagingQueryTest {
    @Test
    void laneOf256RanksTakesAGigabyteWithRoomForTheWorstRouting() {
        EpConfig config = EpConfig.lowLatency()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .lanes(1)
                .build();
        List<Integer> nodes = Collections.nCopies(32, 8);
        HandleConfig handle = HandleConfig.of(Layout.EXPERT_MAJOR);
        long everyRanksBatch = 256L * 128 * 7168 * 2;

        assertThat(EpGroup.networkBytesFor(config, nodes, handle)).isGreaterThan(2 * everyRanksBatch);
        assertThat(Staging.bytesFor(Staging.geometryOf(config, nodes, handle))).isLessThan(1_000_000_000);
        assertThat(EpGroup.networkBytesFor(config, List.of(256), handle)).isZero();
    }

    private static final HandleConfig HANDLE = HandleConfig.of(Layout.EXPERT_MAJOR);

    @Test
    void laneOfEightRanksIsSmallAndBarelyGrowsWithExperts() {
        long lane = EpGroup.stagingBytesFor(decode().build(), 8, HANDLE);

        assertThat(lane).isBetween(2L * 8 * 128 * 14336, 80_000_000L);
        assertThat(EpGroup.stagingBytesFor(decode().experts(1024).build(), 8, HANDLE))
                .isBetween(lane, lane * 101 / 100);
    }

    @Test
    void rowsOfAPullingLaneStopGrowingOnceRanksPassTopK() {
        EpConfig pulling = decode().transfer(Transfer.PULL).build();

        assertThat(EpGroup.stagingBytesFor(pulling, 64, HANDLE))
                .isLessThan(EpGroup.stagingBytesFor(pulling, 8, HANDLE) * 105 / 100);
    }

    @Test
    void handleThatPassesALimitIsRefusedBeforeAnythingIsAllocated() {
        assertThatThrownBy(() ->
                        EpGroup.stagingBytesFor(decode().maxTokens(1 << 20).build(), 64, HANDLE))
                .hasMessageContaining("ranks * maxTokens must be");
        assertThatThrownBy(() -> EpGroup.stagingBytesFor(decode().build(), 8, HANDLE.withLane(1)))
                .hasMessageContaining("lanes 0 to 0");
        assertThatThrownBy(() -> EpGroup.stagingBytesFor(decode().build(), 8, HANDLE.withMaxTokens(129)))
                .hasMessageContaining("maxTokens=128");
    }

    @Test
    void highThroughputLaneOfSixtyFourRanksOnEightNodesIsWithinAGibibyte() {
        List<Integer> nodes = Collections.nCopies(8, 8);
        long lane = EpGroup.stagingBytesFor(prefill().build(), nodes, HANDLE);

        assertThat(lane).as("the figure in docs/high-throughput.md").isBetween(525_000_000L, 535_000_000L);
        assertThat(EpGroup.stagingBytesFor(prefill().maxTokens(32_768).build(), nodes, HANDLE))
                .as("with eight times the tokens, of which only the routing is staged whole")
                .isLessThanOrEqualTo(1L << 30);
    }

    @Test
    void highThroughputStagingFollowsTheChunk() {
        long rows = 2L * 4 * 8 * 14336; // two halves of four slots, with a column for each rank

        assertThat(EpGroup.stagingBytesFor(prefill().chunkTokens(512).build(), 8, HANDLE))
                .isBetween(512 * rows, 513 * rows);
        assertThatThrownBy(
                        () -> EpGroup.stagingBytesFor(prefill().chunkTokens(3).build(), 8, HANDLE))
                .hasMessageContaining("maxTokens / chunkTokens must be from 1 to 1024");
        assertThatThrownBy(() -> EpGroup.stagingBytesFor(prefill().build(), List.of(8, 0), HANDLE))
                .hasMessageContaining("the number of ranks");
    }

    private static EpConfig.Builder prefill() {
        return EpConfig.highThroughput()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(4096)
                .lanes(1);
    }

    private static EpConfig.Builder decode() {
        return EpConfig.lowLatency()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .lanes(1);
    }
}
