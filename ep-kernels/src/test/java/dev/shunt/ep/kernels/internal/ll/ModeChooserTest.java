package dev.shunt.ep.kernels.internal.ll;

import static dev.shunt.comm.internal.memory.WindowTable.NO_WINDOW;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.launch.Strategy;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ModeChooserTest {
    private static final long IN_A_WINDOW = 4096;
    private static final int PATHS = Mode.PULLED | Mode.ZERO_COPY | Mode.MARKED | Mode.DIRECT;
    private static final Map<String, Integer> NAMED = Map.of(
            "push", 0, "pull", Mode.PULLED, "window", Mode.ZERO_COPY, "marked", Mode.MARKED, "direct", Mode.DIRECT);
    private static final Map<String, Topology> LINKS = Map.of(
            "nvlink", new Topology(List.of(), List.of(), List.of(), 1, true, false, true, Optional.empty()),
            "pcie", new Topology(List.of(), List.of(), List.of(), 1, true, false, false, Optional.empty()),
            "oneCard", new Topology(List.of(), List.of(), List.of(), 8, true, true, true, Optional.empty()));

    @ParameterizedTest
    @CsvSource({
        "nvlink, 8, RANK_MAJOR, 0, marked",
        "nvlink, 8, RANK_MAJOR, 8, marked",
        "nvlink, 8, RANK_MAJOR, 32, direct",
        "nvlink, 8, EXPERT_MAJOR, 8, marked",
        "nvlink, 8, EXPERT_MAJOR, 32, window", // a row for each expert would add half to the link's bytes
        "nvlink, 64, EXPERT_MAJOR, 32, direct",
        "oneCard, 8, EXPERT_MAJOR, 32, direct",
        "pcie, 8, RANK_MAJOR, 1, direct", // without native atomics, nothing is marked
        "pcie, 8, EXPERT_MAJOR, 1, push"
    })
    void pathFromWindowsFollowsTheBatchAndTheLink(String link, int ranks, Layout layout, int batch, String path) {
        assertThat(chooser(link, ranks, layout, false).ofDispatch(batch, IN_A_WINDOW, IN_A_WINDOW, false) & PATHS)
                .isEqualTo(NAMED.get(path));
    }

    @Test
    void outputOutsideAWindowIsNeverOffered() {
        int mode = chooser("nvlink", 8, Layout.RANK_MAJOR, false).ofDispatch(32, NO_WINDOW, NO_WINDOW, false);

        assertThat(mode & (PATHS | Mode.OFFERS_OUTPUT)).isEqualTo(Mode.PULLED);
    }

    @ParameterizedTest
    @CsvSource({"false, 8, marked", "false, 32, push", "true, 8, push", "true, 32, push"})
    void splitAndMaskedCallsTouchOnlyStaging(boolean masking, int batch, String path) {
        ModeChooser chooser = chooser("oneCard", 8, Layout.RANK_MAJOR, masking);

        assertThat(chooser.ofDispatch(batch, IN_A_WINDOW, IN_A_WINDOW, !masking) & (PATHS | Mode.OFFERS_OUTPUT))
                .isEqualTo(NAMED.get(path));
        assertThat(chooser.ofCombine(IN_A_WINDOW, !masking) & PATHS).isZero();
    }

    private static ModeChooser chooser(String link, int ranks, Layout layout, boolean masking) {
        EpConfig config = EpConfig.lowLatency()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(128)
                .masking(masking)
                .build();
        Geometry geometry = Geometry.of(config, ranks, HandleConfig.of(layout));
        Topology topology = LINKS.get(link);
        return new ModeChooser(Strategy.choose(geometry, topology, Backend.of(Device.cpu())), false);
    }
}
