package dev.shunt.comm.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.comm.verbs.PciTree.Distance;
import dev.shunt.device.internal.environment.Settings;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PortChoiceTest {
    private static final String LINK_LOCAL = "fe800000000000000202c9fffe000001";
    private static final String IPV4 = "00000000000000000000ffff0a000001";
    private static final String IPV6 = "20010db8000000000000000000000001";
    private static final List<Port> PORTS =
            List.of(port("mlx5_0", 1), port("mlx5_1", 1), port("mlx5_1", 2), port("mlx5_10", 1));

    @Test
    void routableRoceV2EntryWinsWhereverItIs() {
        List<Gid> table = List.of(
                new Gid(0, false, IPV4), new Gid(1, true, LINK_LOCAL), new Gid(4, true, IPV6), new Gid(9, true, IPV4));

        Settings none = new Settings(Map.of());
        assertThat(GidChoice.best(table, none).orElseThrow().index()).isEqualTo(9);
        assertThat(GidChoice.best(table.subList(0, 3), none).orElseThrow().index())
                .isEqualTo(4);
        assertThat(GidChoice.best(table.subList(0, 2), none).orElseThrow().index())
                .isEqualTo(1);
        assertThat(GidChoice.best(List.of(new Gid(0, true, "0".repeat(32))), none))
                .isEmpty();
    }

    @ParameterizedTest
    @CsvSource({
        "NCCL_IB_GID_INDEX, -1, 1", "NCCL_IB_GID_INDEX, 0x2, 2", "NCCL_IB_ROCE_VERSION_NUM, 1, 0",
                "NCCL_IB_ADDR_FAMILY, AF_INET6, 2",
        "NCCL_IB_ADDR_RANGE, 10.1.0.0/16, 3", "NCCL_IB_ADDR_RANGE, 10.1.2.3/32, 3", "NCCL_IB_ADDR_RANGE, 0.0.0.0/0, 1",
                "NCCL_IB_ADDR_RANGE, 2001:db8::/32, 2"
    })
    void settingsChooseTheAddress(String name, String value, int index) {
        List<Gid> table = List.of(
                new Gid(0, false, IPV4),
                new Gid(1, true, IPV4),
                new Gid(2, true, IPV6),
                new Gid(3, true, "00000000000000000000ffff0a010203"));
        Port port = new Port(0, "mlx5_0", 1, true, 0, 5, 1 << 30, false, 100_000, table);

        assertThat(GidChoice.of(port, new Settings(Map.of(name, value)))).contains(table.get(index));
    }

    @ParameterizedTest
    @CsvSource({
        "NCCL_IB_ADDR_RANGE, 10.0.0.0",
        "NCCL_IB_ADDR_RANGE, 10.0.0.0/33",
        "NCCL_IB_ADDR_RANGE, 300.0.0.0/8",
        "NCCL_IB_ADDR_RANGE, host/8",
        "NCCL_IB_ADDR_FAMILY, ipv4"
    })
    void settingThatDoesNotParseIsNamed(String name, String value) {
        assertThatThrownBy(() -> choose(Map.of(name, value), 0)).hasMessageContaining(name + " must be");
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "mlx5_1 | mlx5_1:1 mlx5_1:2 mlx5_10:1",
                "=mlx5_1 | mlx5_1:1 mlx5_1:2",
                "=mlx5_1:2,mlx5_0 | mlx5_0:1 mlx5_1:2",
                "^mlx5_1 | mlx5_0:1",
                "=mlx5_0::0:0,mlx5_1:2:1:0 | mlx5_0:1 mlx5_1:2",
                "^=mlx5_1 | mlx5_0:1 mlx5_10:1"
            })
    void ranksTakeThePortsThatNcclsSyntaxAllowsInTurn(String wanted, String ports) {
        assertThat(IntStream.range(0, 12)
                        .mapToObj(rank ->
                                choose(Map.of("NCCL_IB_HCA", wanted), rank).port())
                        .map(port -> port.name() + ":" + port.number())
                        .distinct())
                .containsExactly(ports.split(" "));
    }

    @Test
    void nearestPortWins() {
        PortChoice choice = PortChoice.among(
                        PORTS,
                        new Settings(Map.of()),
                        port -> port.name().equals("mlx5_10") ? Distance.PIX : Distance.PXB,
                        1)
                .get(0);

        assertThat(choice.port().name()).isEqualTo("mlx5_10");
    }

    @Test
    void fasterPortWinsOverANearerOneAndEachLinkLayerOffersItsBest() {
        List<Gid> table = List.of(new Gid(0, true, IPV4));
        Port slow = new Port(0, "near", 1, true, 0, 5, 1 << 30, false, Port.speedOf(1, 32), table);
        Port fast = new Port(1, "far", 1, true, 0, 5, 1 << 30, false, Port.speedOf(2, 64), table);
        Port infiniBand = new Port(2, "ib", 1, false, 7, 5, 1 << 30, false, Port.speedOf(2, 128), table);

        assertThat(PortChoice.among(
                        List.of(slow, fast, infiniBand),
                        new Settings(Map.of()),
                        port -> port.equals(slow) ? Distance.PIX : Distance.SYS,
                        0))
                .extracting(choice -> choice.port().name() + " " + choice.port().megabitsPerSecond())
                .containsExactly("ib 400000", "far 200000");
    }

    @Test
    void settingsThatLeaveNothingAreNamed() {
        assertThat(choose(Map.of("NCCL_IB_GID_INDEX", "0"), 0).gid().index()).isZero();
        assertThatThrownBy(() -> choose(Map.of("NCCL_IB_GID_INDEX", "7"), 0)).hasMessageContaining("NCCL_IB_GID_INDEX");
        assertThatThrownBy(() -> choose(Map.of("NCCL_IB_HCA", "ib"), 0))
                .hasMessageContainingAll("NCCL_IB_HCA='ib'", "mlx5_0:1");
    }

    private static PortChoice choose(Map<String, String> variables, int rank) {
        return PortChoice.among(PORTS, new Settings(variables), port -> Distance.SYS, rank)
                .get(0);
    }

    private static Port port(String name, int number) {
        return new Port(
                0,
                name,
                number,
                true,
                0,
                5,
                1 << 30,
                false,
                100_000,
                List.of(new Gid(0, false, LINK_LOCAL), new Gid(3, true, IPV4)));
    }
}
