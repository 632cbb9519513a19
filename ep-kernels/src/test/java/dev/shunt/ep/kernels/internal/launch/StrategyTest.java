package dev.shunt.ep.kernels.internal.launch;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StrategyTest {
    private static final long IN_A_WINDOW = 4096;
    private static final Topology NVLINK =
            new Topology(List.of(), List.of(), List.of(), 1, true, false, true, Optional.empty());
    private static final Topology PCIE =
            new Topology(List.of(), List.of(), List.of(), 1, true, false, false, Optional.empty());

    @ParameterizedTest
    @CsvSource({"1, 2, 132", "8, 2, 16", "8, 1, 16", "8, 4, 8", "1, 3, 88"})
    void gridsOfAllLanesFitOnTheGpuTogether(int ranks, int lanes, int blocks) {
        assertThat(Strategy.blocks(geometry(ranks, lanes, Layout.EXPERT_MAJOR), 132, ranks))
                .isEqualTo(blocks);
    }

    @Test
    void outputIsZeroCopyOnlyWhereThatMovesNoMoreOverTheLink() {
        assertThat(combinePath(choose(8, Layout.EXPERT_MAJOR, NVLINK))).isEqualTo(RowPath.STAGED);
        assertThat(combinePath(choose(64, Layout.EXPERT_MAJOR, NVLINK))).isEqualTo(RowPath.WINDOW);
        assertThat(combinePath(choose(8, Layout.RANK_MAJOR, NVLINK))).isEqualTo(RowPath.WINDOW);
        assertThat(combinePath(choose(8, Layout.RANK_MAJOR, PCIE))).isEqualTo(RowPath.STAGED);
    }

    @Test
    void rowsArePushedOverPcieAndInSplitSends() {
        Strategy overNvlink = choose(8, Layout.EXPERT_MAJOR, NVLINK);
        assertThat(dispatchPath(choose(8, Layout.EXPERT_MAJOR, PCIE), IN_A_WINDOW, false))
                .isEqualTo(RowPath.PUSH);
        assertThat(dispatchPath(overNvlink, WindowTable.NO_WINDOW, false)).isEqualTo(RowPath.PULL);
        assertThat(dispatchPath(overNvlink, IN_A_WINDOW, false)).isEqualTo(RowPath.WINDOW);
        assertThat(dispatchPath(overNvlink, IN_A_WINDOW, true)).isEqualTo(RowPath.PUSH);
    }

    @ParameterizedTest
    @CsvSource({"8, EXPERT_MAJOR, WINDOW", "64, EXPERT_MAJOR, DIRECT", "8, FLAT, DIRECT"})
    void highThroughputWritesOutputsOnlyWhereThatMovesNoMoreOverTheLink(int ranks, Layout layout, RowPath path) {
        EpConfig config = EpConfig.highThroughput()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .build();
        Geometry geometry = Geometry.of(config, ranks, HandleConfig.of(layout));
        Strategy strategy = Strategy.choose(geometry, NVLINK, Backend.of(Device.cpu()));

        long header = strategy.dispatchHeader(IN_A_WINDOW, IN_A_WINDOW, false);
        assertThat(RowPath.ofDispatch(header, strategy.offer(IN_A_WINDOW))).isEqualTo(path);
        header = strategy.dispatchHeader(IN_A_WINDOW, WindowTable.NO_WINDOW, false);
        assertThat(RowPath.ofDispatch(header, WindowTable.NO_WINDOW)).isEqualTo(RowPath.WINDOW);
    }

    private static RowPath dispatchPath(Strategy strategy, long windowOffset, boolean split) {
        return RowPath.ofDispatch(strategy.dispatchHeader(windowOffset, split), WindowTable.NO_WINDOW);
    }

    private static RowPath combinePath(Strategy strategy) {
        return RowPath.ofCombine(strategy.combineHeader(IN_A_WINDOW, false));
    }

    private static Strategy choose(int ranks, Layout layout, Topology topology) {
        return Strategy.choose(geometry(ranks, 2, layout), topology, Backend.of(Device.cpu()));
    }

    private static Geometry geometry(int ranks, int lanes, Layout layout) {
        EpConfig config = EpConfig.lowLatency()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .lanes(lanes)
                .build();
        return Geometry.of(config, ranks, HandleConfig.of(layout));
    }
}
