package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.test.EpTest;
import dev.shunt.test.machines.FullRunOnly;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** {@code ep_test --serve} as three processes, each of which checks every row, and that nothing has leaked. */
@FullRunOnly
class ReplacementTest extends ElasticProcesses {
    private static final String WHOLE = "serves with ranks [0, 1, 2]";

    private String flags;

    @ParameterizedTest
    @CsvSource({"3, -L em", "2, -L rm -s both", "3, -a ht -L em", "2, -a ht -L fl"})
    void eachRankInTurnIsKilledAtARandomMomentAndRestarted(int ranksPerNode, String mode) throws Exception {
        nodeOf = rank -> rank / ranksPerNode;
        startAll("--serve 50 " + mode);
        Instant last = Instant.now().plusSeconds(30);
        Random random = new Random(mode.hashCode());
        LongSummaryStatistics restartMs = new LongSummaryStatistics();
        for (int turn = 0; turn < RANKS || Instant.now().isBefore(last); turn++) {
            int victim = turn % RANKS;
            Thread.sleep(random.nextInt(700));
            processes[victim].destroyForcibly().waitFor();
            Instant restart = Instant.now();
            start(victim, "the secret");
            await(victim, WHOLE);
            restartMs.accept(Duration.between(restart, Instant.now()).toMillis());
        }
        expectEnd(RANKS, 0, 1, 2);
        System.out.println(mode + ", ms from a restart to full service: " + restartMs);
    }

    @Test
    void processWithAnotherSecretIsRefusedAndTheRestServeOn() throws Exception {
        startAll("--serve 15");
        processes[1].destroyForcibly().waitFor();
        start(1, "a guess");

        assertThat(processes[1].waitFor()).isNotZero();
        assertThat(outputOf(1)).contains("SHUNT_TOKEN").doesNotContain("serves");
        expectEnd(2, 0, 2);
    }

    @Test
    void pausedRankIsLeftOutAndComesBackByItself() throws Exception {
        deadlineMs = "4000";
        startAll("--serve 35");
        signal(0, "STOP");
        await(1, "serves with ranks [1, 2]");
        signal(0, "CONT");

        expectEnd(RANKS, 0, 1, 2);
    }

    ReplacementTest() throws IOException {}

    @Override
    ProcessBuilder program() {
        return Jvm.of(EpTest.class, List.of(), List.of(flags.split(" ")));
    }

    private void startAll(String flags) throws Exception {
        this.flags = flags + " --device cpu -e 12 -k 4 -d 256 -t 16";
        for (int rank = 0; rank < RANKS; rank++) {
            start(rank, "the secret");
        }
        for (int rank = 0; rank < RANKS; rank++) {
            await(rank, WHOLE);
        }
    }

    private void expectEnd(int active, int... ranks) throws Exception {
        for (int rank : ranks) {
            assertThat(processes[rank].waitFor()).as(this::allOutput).isZero();
            assertThat(outputOf(rank)).as(this::allOutput).contains(active + " of " + RANKS + " ranks active");
        }
    }
}
