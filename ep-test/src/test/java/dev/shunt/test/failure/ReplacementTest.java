package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.test.EpTest;
import dev.shunt.test.machines.FullRunOnly;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.assertj.core.util.Files;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** {@code ep_test --serve} as three processes, each of which checks every row, and that nothing has leaked. */
@FullRunOnly
class ReplacementTest {
    private static final int RANKS = 3;
    private static final String WHOLE = "serves with ranks [0, 1, 2]";
    private static final String HOUR_MS = "3600000";

    @TempDir
    Path directory;

    private final Process[] processes = new Process[RANKS];
    private final Set<String> segmentsBefore = Segments.now();
    private final String rendezvous;
    private String flags;
    private int ranksPerNode = RANKS;
    private String deadlineMs = HOUR_MS;

    ReplacementTest() throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            rendezvous = "127.0.0.1:" + probe.getLocalPort();
        }
    }

    @ParameterizedTest
    @CsvSource({"3, -L em", "2, -L rm -s both", "3, -a ht -L em", "2, -a ht -L fl"})
    void eachRankInTurnIsKilledAtARandomMomentAndRestarted(int ranksPerNode, String mode) throws Exception {
        this.ranksPerNode = ranksPerNode;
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

    @AfterEach
    void nothingIsLeft() {
        List<Process> alive = Arrays.stream(processes)
                .filter(Objects::nonNull)
                .filter(Process::isAlive)
                .toList();
        alive.forEach(Process::destroyForcibly);
        assertThat(alive).isEmpty();
        assertThat(Segments.now()).isSubsetOf(segmentsBefore);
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

    private void start(int rank, String token) throws IOException {
        ProcessBuilder builder = Jvm.of(EpTest.class, List.of(), List.of(flags.split(" ")));
        builder.environment()
                .putAll(Map.of(
                        "RANK",
                        "" + rank,
                        "WORLD_SIZE",
                        "" + RANKS,
                        "SHUNT_NODE",
                        "node " + rank / ranksPerNode,
                        "SHUNT_RENDEZVOUS",
                        rendezvous,
                        "SHUNT_TOKEN",
                        token,
                        "SHUNT_TRANSPORT",
                        "tcp",
                        "SHUNT_TIMEOUT_MS",
                        deadlineMs));
        processes[rank] = builder.redirectErrorStream(true)
                .redirectOutput(directory.resolve("rank " + rank).toFile())
                .start();
    }

    private void signal(int rank, String name) throws Exception {
        assertThat(new ProcessBuilder("sh", "-c", "kill -" + name + " " + processes[rank].pid())
                        .start()
                        .waitFor())
                .isZero();
    }

    private void await(int rank, String text) throws Exception {
        while (!outputOf(rank).contains(text)) {
            assertThat(processes[rank].isAlive()).as(this::allOutput).isTrue();
            Thread.sleep(20);
        }
    }

    private void expectEnd(int active, int... ranks) throws Exception {
        for (int rank : ranks) {
            assertThat(processes[rank].waitFor()).as(this::allOutput).isZero();
            assertThat(outputOf(rank)).as(this::allOutput).contains(active + " of " + RANKS + " ranks active");
        }
    }

    private String allOutput() {
        return IntStream.range(0, RANKS).mapToObj(this::outputOf).collect(Collectors.joining("\n"));
    }

    private String outputOf(int rank) {
        return Files.contentOf(directory.resolve("rank " + rank).toFile(), StandardCharsets.UTF_8);
    }
}
