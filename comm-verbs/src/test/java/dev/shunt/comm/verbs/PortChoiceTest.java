package dev.shunt.comm.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.internal.Settings;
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

        assertThat(Gid.best(table).orElseThrow().index()).isEqualTo(9);
        assertThat(Gid.best(table.subList(0, 3)).orElseThrow().index()).isEqualTo(4);
        assertThat(Gid.best(table.subList(0, 2)).orElseThrow().index()).isEqualTo(1);
        assertThat(Gid.best(List.of(new Gid(0, true, "0".repeat(32))))).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "mlx5_1 | mlx5_1:1 mlx5_1:2 mlx5_10:1",
                "=mlx5_1 | mlx5_1:1 mlx5_1:2",
                "=mlx5_1:2,mlx5_0 | mlx5_0:1 mlx5_1:2",
                "^mlx5_1 | mlx5_0:1",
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
                PORTS, new Settings(Map.of()), port -> port.name().length(), 1);

        assertThat(choice.port().name()).isEqualTo("mlx5_10");
    }

    @Test
    void settingsThatLeaveNothingAreNamed() {
        assertThat(choose(Map.of("NCCL_IB_GID_INDEX", "0"), 0).gid().index()).isZero();
        assertThatThrownBy(() -> choose(Map.of("NCCL_IB_GID_INDEX", "7"), 0)).hasMessageContaining("NCCL_IB_GID_INDEX");
        assertThatThrownBy(() -> choose(Map.of("NCCL_IB_HCA", "ib"), 0))
                .hasMessageContainingAll("NCCL_IB_HCA='ib'", "mlx5_0:1");
    }

    private static PortChoice choose(Map<String, String> variables, int rank) {
        return PortChoice.among(PORTS, new Settings(variables), port -> 0, rank);
    }

    private static Port port(String name, int number) {
        return new Port(
                0, name, number, true, 0, 5, 1 << 30, List.of(new Gid(0, false, LINK_LOCAL), new Gid(3, true, IPV4)));
    }
}
