package dev.shunt.comm.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.internal.environment.Settings;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** InfiniBand's ports are stand-ins here; ci/verbs reads a RoCE path back from a real queue pair. */
class FabricPathTest {
    private static final String SUBNET_0 = "fe800000000000000002c90300000001";
    private static final String SUBNET_1_WITH_FLID = "fe80000000640001" + "0002c90300000002";

    @Test
    void defaultsAreNcclsExceptOnSoftRoce() {
        assertThat(path(roce("mlx5_0"), roce("mlx5_1"), Map.of()))
                .hasToString("traffic class 0, service level 0, partition index 0, timeout 20, 7 retries, MTU 4096");
        assertThat(path(roce("rxe0"), roce("rxe0"), Map.of()).retries()).isEqualTo(6);
    }

    @Test
    void settingsAreHonouredAndTheTrafficClassOnlyOnRoce() {
        Map<String, String> settings = Map.of(
                "NCCL_IB_TC",
                "0x6a",
                "NCCL_IB_SL",
                "3",
                "NCCL_IB_PKEY",
                "1",
                "NCCL_IB_TIMEOUT",
                "22",
                "NCCL_IB_RETRY_CNT",
                "5");
        PortChoice infiniBand = infiniBand(true, SUBNET_0);

        assertThat(path(roce("mlx5_0"), roce("mlx5_1"), settings).toString())
                .startsWith("traffic class 106, service level 3, partition index 1, timeout 22, 5 retries");
        assertThat(path(infiniBand, infiniBand, settings).toString()).startsWith("traffic class 0, service level 3");
        assertThatThrownBy(() -> path(infiniBand, infiniBand, Map.of("NCCL_IB_SL", "16")))
                .hasMessageContaining("NCCL_IB_SL must be");
    }

    @Test
    void infiniBandHasAGlobalHeaderOnlyIfThePortNeedsOneOrSubnetsDiffer() {
        PortChoice plain = infiniBand(false, SUBNET_0);
        PortChoice routed = infiniBand(false, SUBNET_0, SUBNET_1_WITH_FLID);

        assertThat(path(plain, plain, Map.of()))
                .extracting(FabricPath::gidIndex, FabricPath::peerLid)
                .containsExactly(-1, 7);
        assertThat(path(infiniBand(true, SUBNET_0), plain, Map.of()))
                .extracting(FabricPath::gidIndex, FabricPath::peerLid)
                .containsExactly(0, 7);
        assertThat(path(plain, routed, Map.of()))
                .extracting(FabricPath::gidIndex, FabricPath::peerLid)
                .containsExactly(0, 100);
        assertThat(path(routed, plain, Map.of()))
                .extracting(FabricPath::gidIndex, FabricPath::peerLid)
                .containsExactly(1, 7);
    }

    @Test
    void ranksAgreeOnALinkLayerOrBothPortsAreNamed() {
        Endpoint ethernet = told(roce("mlx5_2"));
        Endpoint infiniBand = told(infiniBand(false, SUBNET_0));
        List<Endpoint> both = List.of(infiniBand, ethernet);

        assertThat(Endpoint.onOneLinkLayer(List.of(both, List.of(ethernet, infiniBand))))
                .containsExactly(infiniBand, infiniBand);
        assertThat(Endpoint.onOneLinkLayer(List.of(both, List.of(ethernet)))).containsExactly(ethernet, ethernet);
        assertThatThrownBy(() -> Endpoint.onOneLinkLayer(List.of(both, List.of(ethernet), List.of(infiniBand))))
                .hasMessageContainingAll(
                        "rank 1 has only mlx5_2:1 (RoCE)", "rank 2 only ib0:1 (InfiniBand)", "NCCL_IB_HCA");
    }

    @ParameterizedTest
    @CsvSource({
        "0, CARD_FAILED",
        "8, CARD_FAILED",
        "1, PAIR_FAILED",
        "3, PAIR_FAILED",
        "10, PORT_DOWN",
        "9, HARMLESS",
        "18, HARMLESS"
    })
    void onlyEventsThatAreFatalInNcclAreFatal(int type, AsyncEvent meaning) {
        assertThat(AsyncEvent.of(type)).isEqualTo(meaning);
    }

    private static FabricPath path(PortChoice own, PortChoice peer, Map<String, String> variables) {
        return FabricPath.between(own, told(peer), new Settings(variables));
    }

    private static Endpoint told(PortChoice choice) {
        return Endpoint.parse(Endpoint.of(choice).format());
    }

    private static PortChoice roce(String name) {
        Gid gid = new Gid(3, true, "00000000000000000000ffff0a000001");
        return new PortChoice(new Port(0, name, 1, true, 0, 5, 1 << 30, false, 100_000, List.of(gid)), gid);
    }

    private static PortChoice infiniBand(boolean needsGrh, String... table) {
        List<Gid> gids = IntStream.range(0, table.length)
                .mapToObj(index -> new Gid(index, false, table[index]))
                .toList();
        Port port = new Port(0, "ib0", 1, false, 7, 5, 1 << 30, needsGrh, 400_000, gids);
        return new PortChoice(port, GidChoice.of(port, new Settings(Map.of())).orElseThrow());
    }
}
