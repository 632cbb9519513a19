package dev.shunt.test.traffic;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import org.junit.jupiter.api.Test;

class LowLatencyTrafficTest {
    @Test
    void tokenCrossesToARankOnceHoweverManyOfItsExpertsLiveThere() {
        EpConfig config = EpConfig.lowLatency()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .build();
        Geometry geometry = Geometry.of(config, 8, HandleConfig.of(Layout.EXPERT_MAJOR));
        LinkTraffic none = new LowLatencyTraffic(geometry, 0, false, new int[0][]);
        // Rank 1 hosts three of the token's experts, and its own rank the others.
        LinkTraffic one = new LowLatencyTraffic(
                geometry, 0, false, LinkTraffic.routesOf(geometry, new long[][] {{32, 33, 34, 34, 2, 0, 1, -1}}));

        assertThat(one.dispatch(RowPath.PUSH).link()
                        - none.dispatch(RowPath.PUSH).link())
                .isEqualTo(14336 + 16 + 3 * 16);
        assertThat(one.combine(RowPath.STAGED).link()
                        - none.combine(RowPath.STAGED).link())
                .isEqualTo(14336);
        assertThat(one.combine(RowPath.WINDOW).link()
                        - none.combine(RowPath.WINDOW).link())
                .isEqualTo(3 * (14336 + 8));
    }
}
