package dev.shunt.ep.kernels.internal.ht;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.List;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.constraints.IntRange;
import net.jqwik.api.constraints.Size;
import org.junit.jupiter.api.Test;

class ForwardingTableTest {
    @Test
    void forwarderHasTheSameLocalRankAsItsSource() {
        ForwardingTable forwarding = forwardingOf(List.of(0, 1, 0, 1, 2, 0));

        assertThat(forwarding.forwardersOf(2)).containsExactly(2, 3, 4);
        assertThat(forwarding.forwardersOf(5)).containsExactly(5, 1, 4);
        assertThat(forwarding.sourcesOf(1)).containsExactly(1, 0, 4, 5);
    }

    @Property(tries = 100, seed = "1")
    void everySourceIsOneChannelOfOneForwarderOnEachNode(
            @ForAll @Size(min = 1, max = 24) List<@IntRange(min = 0, max = 5) Integer> names) {
        List<Integer> inOrder = names.stream().distinct().toList();
        ForwardingTable forwarding =
                forwardingOf(names.stream().map(inOrder::indexOf).toList());

        int channels = 0;
        for (int source = 0; source < names.size(); source++) {
            for (int node = 0; node < forwarding.nodes(); node++) {
                int forwarder = forwarding.forwardersOf(source)[node];
                assertThat(forwarding.nodeOf(forwarder)).isEqualTo(node);
                assertThat(forwarding.sourcesOf(forwarder)[forwarding.channelsOf(source)[node]])
                        .isEqualTo(source);
            }
            assertThat(forwarding.sourcesOf(source).length).isLessThanOrEqualTo(forwarding.mostChannels());
            channels += forwarding.sourcesOf(source).length;
        }
        assertThat(channels).isEqualTo(names.size() * forwarding.nodes());
    }

    private static ForwardingTable forwardingOf(List<Integer> nodeOfRank) {
        EpConfig config = EpConfig.highThroughput()
                .experts(8)
                .topK(2)
                .hidden(1)
                .maxTokens(1)
                .build();
        return new ForwardingTable(Geometry.of(config, nodeOfRank, HandleConfig.of(Layout.FLAT)));
    }
}
