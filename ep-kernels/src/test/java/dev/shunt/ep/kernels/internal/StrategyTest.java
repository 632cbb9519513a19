package dev.shunt.ep.kernels.internal;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.internal.Topology;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StrategyTest {
    private static final Topology NVLINK = new Topology(List.of(), List.of(), 1, true, false, true, false);
    private static final Topology PCIE = new Topology(List.of(), List.of(), 1, true, false, false, false);

    @ParameterizedTest
    @CsvSource({"1, 2, 132", "8, 2, 16", "8, 1, 16", "8, 4, 8", "1, 3, 88"})
    void gridsOfAllLanesFitOnTheGpuTogether(int ranks, int lanes, int blocks) {
        assertThat(Strategy.blocks(geometry(ranks, lanes, Layout.EXPERT_MAJOR), 132, ranks))
                .isEqualTo(blocks);
    }

    @Test
    void outputIsLentOnlyWhereThatMovesNoMoreOverTheLink() {
        assertThat(choose(8, Layout.EXPERT_MAJOR, NVLINK).lends()).isFalse();
        assertThat(choose(64, Layout.EXPERT_MAJOR, NVLINK).lends()).isTrue();
        assertThat(choose(8, Layout.RANK_MAJOR, NVLINK).lends()).isTrue();
        assertThat(choose(8, Layout.RANK_MAJOR, PCIE).lends()).isFalse();
    }

    @Test
    void rowsArePushedOverPcieAndInSplitSends() {
        assertThat(choose(8, Layout.EXPERT_MAJOR, PCIE).pushesWhole()).isTrue();
        assertThat(choose(8, Layout.EXPERT_MAJOR, NVLINK).pushesWhole()).isFalse();
        assertThat(choose(8, Layout.EXPERT_MAJOR, NVLINK).pushesSplit()).isTrue();
    }

    @Test
    void tokenCrossesToARankOnceHoweverManyOfItsExpertsLiveThere() {
        long[][] ids = {{32, 33, 34, 34, 64, 0, 1, -1}};
        Traffic traffic = new Traffic(geometry(8, 2, Layout.EXPERT_MAJOR), ids);
        Traffic.Way near = Traffic.Way.MAPPED;

        // Rank 1 hosts three of the token's experts, and rank 3 none.
        assertThat(traffic.dispatchBytes(1, near) - traffic.dispatchBytes(3, near))
                .isEqualTo(14336 + 8 + 3 * 8);
        assertThat(traffic.combineBytes(1, near, false) - traffic.combineBytes(3, near, false))
                .isEqualTo(14336);
        assertThat(traffic.combineBytes(1, near, true) - traffic.combineBytes(3, near, true))
                .isEqualTo(3 * (14336 + 4));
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
