package dev.shunt.test.traffic;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import org.junit.jupiter.api.Test;

class HighThroughputTrafficTest {
    @Test
    void directDispatchCrossesOnceForEachExpertOnlyInTheExpertMajorLayout() {
        assertThat(bytesOfAToken(Layout.EXPERT_MAJOR, RowPath.PULL)).isEqualTo(14336);
        assertThat(bytesOfAToken(Layout.EXPERT_MAJOR, RowPath.DIRECT)).isEqualTo(3 * 14336);
        assertThat(bytesOfAToken(Layout.FLAT, RowPath.DIRECT)).isEqualTo(14336);
    }

    private static long bytesOfAToken(Layout layout, RowPath path) {
        EpConfig config = EpConfig.highThroughput()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .build();
        Geometry geometry = Geometry.of(config, 8, HandleConfig.of(layout));
        // Rank 1 hosts three of the token's experts, and its own rank the others.
        int[][] routes = LinkTraffic.routesOf(geometry, new long[][] {{32, 33, 34, 34, 2, 0, 1, -1}});
        LinkTraffic one = new HighThroughputTraffic(geometry, 0, false, false, routes, 1);
        LinkTraffic none = new HighThroughputTraffic(geometry, 0, false, false, new int[0][], 1);
        return one.dispatch(path).link() - none.dispatch(path).link();
    }
}
