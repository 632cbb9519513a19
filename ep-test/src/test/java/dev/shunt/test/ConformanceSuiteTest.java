package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import dev.shunt.test.suite.Suite;
import dev.shunt.test.suite.common.Case;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The conformance suite. With {@code -Dshunt.cuda}, a missing GPU fails instead of skipping. */
class ConformanceSuiteTest {
    @ParameterizedTest
    @MethodSource("dev.shunt.test.suite.Suite#cases")
    void holdsOnTheHost(Case test) {
        new ThreadLauncher(List.of(Device.cpu())).run(test.ranks(), test.body());
    }

    /** A seeded sample; {@code ci/full} runs all of them. */
    @ParameterizedTest
    @MethodSource("sample")
    void holdsOnNodesOfTwoRanksOverTcp(Case test) {
        Communicator.Builder nodes = Communicator.builder().ranksPerNode(2).variable("SHUNT_TRANSPORT", "tcp");
        new ThreadLauncher(List.of(Device.cpu()), nodes).run(test.ranks(), test.body());
    }

    static List<Case> sample() {
        List<Case> cases = new ArrayList<>(
                Suite.cases().stream().filter(test -> test.ranks() > 2).toList());
        Collections.shuffle(cases, new Random(1));
        return cases.subList(0, 24);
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
