package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Four processes on two nodes, with no launcher. The deadline is an hour, so a survivor that waited it out would never
 * end. {@code -Dshunt.full} kills every rank in every phase.
 */
class KillTest {
    private static final int RANKS = 4;
    private static final int KILLED = 128 + 9;
    private static final boolean FULL = Boolean.getBoolean("shunt.full");

    @TempDir
    Path directory;

    private final List<Process> processes = new ArrayList<>();
    private final Set<String> segmentsBefore = Segments.now();
    private int port;

    static List<Arguments> deaths() {
        return everyVictimOf(
                "--phase CONNECT",
                "--phase DISPATCH",
                "--phase RESHARD --after 5",
                "--phase COMBINE --high-throughput --after 30",
                "--phase SET_UP",
                "--phase COMBINE --after 10",
                "--phase DISPATCH --high-throughput --after 30");
    }

    static List<Arguments> maskedLosses() {
        return everyVictimOf("--phase DISPATCH --after 70", "--phase COMBINE --after 10", "--phase DISPATCH");
    }

    /** The sample is the first third, with each rank in turn. */
    private static List<Arguments> everyVictimOf(String... flags) {
        List<Arguments> all = new ArrayList<>();
        for (int index = 0; index < flags.length * RANKS; index++) {
            int point = index / RANKS;
            if (FULL || (point <= (flags.length - 1) / 3 && index % RANKS == (point + RANKS - 1) % RANKS)) {
                all.add(Arguments.of(index % RANKS, flags[point]));
            }
        }
        return all;
    }

    @ParameterizedTest
    @MethodSource("deaths")
    void survivorsExitWithStatusOneAndNameTheDead(int victim, String flags) throws Exception {
        start(victim, flags);
        for (int rank = 0; rank < RANKS; rank++) {
            assertThat(processes.get(rank).waitFor()).as(outputOf(rank)).isEqualTo(rank == victim ? KILLED : 1);
            if (rank != victim) {
                List<String> lines = outputOf(rank).lines().toList();
                assertThat(lines.get(lines.size() - 1)).contains("because rank " + victim + " has died");
            }
        }
    }

    @ParameterizedTest
    @MethodSource("maskedLosses")
    void withMaskingSurvivorsGoOnAndAreRight(int victim, String flags) throws Exception {
        start(victim, flags + " --masking");
        for (int rank = 0; rank < RANKS; rank++) {
            assertThat(processes.get(rank).waitFor()).as(outputOf(rank)).isEqualTo(rank == victim ? KILLED : 0);
            if (rank != victim) {
                assertThat(outputOf(rank)).contains(KilledRankMain.MASKED, "masked rank " + victim);
            }
        }
    }

    @ParameterizedTest
    @MethodSource("maskedLosses")
    void pausedRankNeverReturnsWrongRowsAndIsReadmitted(int victim, String flags) throws Exception {
        start(victim, flags + " --masking --signal STOP");
        for (int rank = 0; rank < RANKS; rank++) {
            while (rank != victim
                    && processes.get(rank).isAlive()
                    && !outputOf(rank).contains(KilledRankMain.MASKED)) {
                Thread.sleep(20);
            }
        }
        new ProcessBuilder("sh", "-c", "kill -CONT " + processes.get(victim).pid())
                .start()
                .waitFor();
        for (int rank = 0; rank < RANKS; rank++) {
            assertThat(processes.get(rank).waitFor()).as(outputOf(rank)).isZero();
            assertThat(outputOf(rank)).contains(KilledRankMain.READMITTED);
        }
    }

    @AfterEach
    void nothingIsLeft() throws IOException {
        List<Process> alive = processes.stream().filter(Process::isAlive).toList();
        alive.forEach(Process::destroyForcibly);
        assertThat(alive).isEmpty();
        assertThat(Segments.now()).isSubsetOf(segmentsBefore);
        new ServerSocket(port, 1, InetAddress.getLoopbackAddress()).close();
    }

    private void start(int victim, String flags) throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            port = probe.getLocalPort();
        }
        List<String> arguments = List.of(("--victim " + victim + " " + flags).split(" "));
        for (int rank = 0; rank < RANKS; rank++) {
            ProcessBuilder builder = Jvm.of(KilledRankMain.class, List.of(), arguments);
            builder.environment()
                    .putAll(Map.of(
                            "RANK", "" + rank,
                            "WORLD_SIZE", "" + RANKS,
                            "LOCAL_RANK", "" + rank,
                            "SHUNT_NODE", "node " + rank / 2,
                            "SHUNT_RENDEZVOUS", "127.0.0.1:" + port,
                            "SHUNT_TRANSPORT", "tcp",
                            "SHUNT_TIMEOUT_MS", "3600000"));
            processes.add(builder.redirectErrorStream(true)
                    .redirectOutput(directory.resolve("rank " + rank).toFile())
                    .start());
        }
    }

    private String outputOf(int rank) throws IOException {
        return Files.readString(directory.resolve("rank " + rank));
    }
}
