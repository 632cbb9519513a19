package dev.shunt.ep.kernels.internal;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.internal.Topology;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StrategyTest {
    private static final Topology NVLINK = new Topology("", 1, true, false, true, false, true);
    private static final Topology PCIE = new Topology("", 1, true, false, false, false, true);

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
        Traffic traffic = new Traffic(geometry(8, 2, Layout.EXPERT_MAJOR), 0, ids);
        Traffic headers = new Traffic(geometry(8, 2, Layout.EXPERT_MAJOR), 0, new long[0][]);

        assertThat(traffic.dispatchBytes() - headers.dispatchBytes()).isEqualTo(2 * (14336 + 8) + 4 * 8);
        assertThat(traffic.combineBytes(false) - headers.combineBytes(false)).isEqualTo(2 * 14336);
        assertThat(traffic.combineBytes(true) - headers.combineBytes(true)).isEqualTo(4 * (14336 + 4));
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
