package dev.shunt.bench.timing;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class SlowdownsTest {
    @Test
    void timeThatTheLaterOneHadToItselfIsLeftOut() {
        assertThat(Slowdowns.of(100, 100, 100, 100)).isEqualTo(new Slowdowns(1, 1));
        // The GEMM ends at 125, when half of the operation is left, which then runs at full speed.
        assertThat(Slowdowns.of(100, 100, 175, 125)).isEqualTo(new Slowdowns(2.5, 1.25));
        assertThat(Slowdowns.of(100, 100, 100, 200)).isEqualTo(new Slowdowns(1, 100));
    }
}
