package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.cli.Machine;
import dev.shunt.cli.ThreadMachine;
import dev.shunt.device.Device;
import dev.shunt.test.suite.Case;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The conformance suite. With {@code -Dshunt.cuda}, a missing GPU fails instead of skipping. */
class SuiteTest {
    @ParameterizedTest
    @MethodSource("dev.shunt.test.suite.Suite#cases")
    void holdsOnTheHost(Case test) {
        new ThreadMachine(List.of(Device.cpu())).run(test.ranks(), test.body());
    }

    @Test
    @Timeout(500)
    void holdsOnTheGpu() {
        assumeTrue(Boolean.getBoolean("shunt.cuda") || Device.auto().isCuda(), "it needs a GPU");

        Outcome outcome = Outcome.of("--suite", "--device", "cuda");

        assertThat(outcome.status()).as(outcome.toString()).isZero();
        assertThat(outcome.out()).contains(" 0 failed, 0 skipped");
    }
}
