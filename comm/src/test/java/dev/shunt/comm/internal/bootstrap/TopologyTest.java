package dev.shunt.comm.internal.bootstrap;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.Device;
import dev.shunt.device.internal.Backend;
import java.util.BitSet;
import java.util.List;
import org.junit.jupiter.api.Test;

class TopologyTest {
    @Test
    void ranksOfANodeAllReachOneAnother() {
        List<PeerInfo> members = List.of("a", "b", "a", "a", "a").stream()
                .map(node -> PeerInfo.on(Backend.of(Device.cpu()), node))
                .toList();
        List<BitSet> unreachable = members.stream().map(member -> new BitSet()).toList();
        unreachable.get(0).set(3); // although both reach rank 2

        assertThat(Topology.nodesOf(members, unreachable)).containsExactly(0, 1, 0, 2, 0);
    }
}
