package dev.shunt.ep.config;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.DType;
import java.time.Duration;
import java.util.Random;
import java.util.stream.IntStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.constraints.IntRange;
import org.junit.jupiter.api.Test;

class EpConfigTest {
    @Test
    void thirtyExpertsOnEightRanks() {
        Placement placement = Placement.contiguous(8, 30);

        assertThat(IntStream.range(0, 8).map(rank -> placement.expertsOn(rank).length))
                .containsExactly(4, 4, 4, 4, 4, 4, 3, 3);
        assertThat(placement.expertsOn(7)).containsExactly(27, 28, 29);
    }

    @Property(tries = 100, seed = "1")
    void localIndicesNumberEachRanksExpertsInOrder(
            @ForAll @IntRange(min = 1, max = 20) int ranks, @ForAll @IntRange(min = 1, max = 90) int experts) {
        Placement placement = Placement.ofTable(
                ranks, new Random(experts).ints(experts, 0, ranks).toArray());

        for (int expert = 0; expert < experts; expert++) {
            assertThat(placement.expertsOn(placement.rankOf(expert))[placement.localIndexOf(expert)])
                    .isEqualTo(expert);
        }
    }

    @Test
    void valuesOutOfRangeAreRefusedAtOnce() {
        assertThatThrownBy(() -> valid().topK(65)).hasMessage("topK must be from 1 to 64, but is 65");
        assertThatThrownBy(() -> valid().chunkTokens(8)).hasMessageContaining("low latency has no chunks");
        assertThatThrownBy(() -> HandleConfig.of(Layout.EXPERT_MAJOR).withAlignment(0))
                .hasMessageContaining("alignment must be from 1");
        assertThatThrownBy(() -> valid().hidden(0)).hasMessageContaining("hidden");
        assertThatThrownBy(() -> valid().dtype(DType.INT32)).hasMessageContaining("BF16, FP16 or FP32");
        assertThatThrownBy(() -> valid().timeout(Duration.ZERO)).hasMessageContaining("from 1 ms");
        assertThatThrownBy(() -> EpConfig.lowLatency().experts(8).build()).hasMessageContaining("topK has no default");
        assertThatThrownBy(() -> Placement.ofTable(2, new int[] {0, 2})).hasMessageContaining("expert 1");
        assertThatThrownBy(() -> valid().placement(Placement.contiguous(2, 9)).build())
                .hasMessageContaining("9 experts");
    }

    @Test
    void builtConfigDoesNotFollowItsBuilder() {
        EpConfig.Builder builder = valid();
        EpConfig config = builder.build();
        builder.hidden(1);
        config.toBuilder().hidden(2);

        assertThat(config.hidden()).isEqualTo(64);
    }

    private static EpConfig.Builder valid() {
        return EpConfig.lowLatency().experts(8).topK(2).hidden(64).maxTokens(4);
    }
}
