package dev.shunt.reshard;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.Test;

class ShardingTest {
    @Test
    void transposedMeshHasTheSameRanksAlongReversedAxes() {
        Mesh mesh = Mesh.startingAt(4, 2, 3).transposed();

        assertThat(mesh.shape()).containsExactly(3, 2);
        assertThat(mesh.ranks()).containsExactly(4, 7, 5, 8, 6, 9);
    }

    @Test
    void whatCannotBeIsRefusedWithItsValues() {
        Sharding rows = Sharding.of(Mesh.startingAt(0, 2), Sharding.shard(1));

        assertThatThrownBy(() -> Mesh.of(new int[] {0, 0}, 2)).hasMessageContaining("[0, 0]");
        assertThatThrownBy(() -> Mesh.of(new int[] {0, 1}, 3)).hasMessageContaining("has 3 ranks, but got 2");
        assertThatThrownBy(() -> Mesh.startingAt(0, 65536, 65536)).hasMessageContaining("1024");
        assertThatThrownBy(() -> Sharding.of(Mesh.startingAt(0, 2))).hasMessageContaining("needs 1 placements");
        assertThatThrownBy(() -> rows.boxOf(0, 8)).hasMessageContaining("[S1]");
        assertThatThrownBy(() -> Box.whole(4).narrow(0, 3, 2)).hasMessageContaining("not inside");
        assertThatThrownBy(() -> ReshardConfig.defaults().withBuckets(0, 1024)).hasMessageContaining("from 1 to 64");
        assertThat(rows.boxOf(2, 8, 8)).isEmpty();
    }
}
