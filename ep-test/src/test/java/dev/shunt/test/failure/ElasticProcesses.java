package dev.shunt.test.failure;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.IntUnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.assertj.core.util.Files;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

/** The processes of an elastic job on loopback, which a test starts, kills and pauses. */
abstract class ElasticProcesses {
    static final int RANKS = 3;

    @TempDir
    Path directory;

    final Process[] processes = new Process[RANKS];
    private final Set<String> segmentsBefore = Segments.now();
    private final String rendezvous;
    IntUnaryOperator nodeOf = rank -> 0;
    String deadlineMs = "3600000";

    abstract ProcessBuilder program();

    ElasticProcesses() throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            rendezvous = "127.0.0.1:" + probe.getLocalPort();
        }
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

    void start(int rank, String token) throws IOException {
        ProcessBuilder builder = program();
        builder.environment()
                .putAll(Map.of(
                        "RANK",
                        "" + rank,
                        "WORLD_SIZE",
                        "" + RANKS,
                        "SHUNT_NODE",
                        "node " + nodeOf.applyAsInt(rank),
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

    void signal(int rank, String name) throws Exception {
        assertThat(new ProcessBuilder("sh", "-c", "kill -" + name + " " + processes[rank].pid())
                        .start()
                        .waitFor())
                .isZero();
    }

    void await(int rank, String text) throws Exception {
        while (!outputOf(rank).contains(text)) {
            assertThat(processes[rank].isAlive()).as(this::allOutput).isTrue();
            Thread.sleep(20);
        }
    }

    String allOutput() {
        return IntStream.range(0, RANKS).mapToObj(this::outputOf).collect(Collectors.joining("\n"));
    }

    String outputOf(int rank) {
        return Files.contentOf(directory.resolve("rank " + rank).toFile(), StandardCharsets.UTF_8);
    }
}
