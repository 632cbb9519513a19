package dev.shunt.test.machines;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.shunt.test.failure.Jvm;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Shunt's real CUDA backend, in processes of its own, over {@code cuda_stand_in.cpp}. */
class StandInDriverTest {
    private static final List<String> OTHER_MACHINE =
            List.of("unshare", "--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc");

    @TempDir
    private static Path libraries;

    @TempDir
    private Path pages;

    private final List<Process> processes = new ArrayList<>();
    private int port;

    @BeforeAll
    static void build() throws Exception {
        assumeTrue(Files.exists(Path.of("/usr/bin/g++")), "it needs g++");
        for (int major : List.of(12, 13)) {
            Path folder = Files.createDirectory(libraries.resolve("cuda" + major));
            Files.writeString(
                    folder.resolve("versions"),
                    "libnvrtc.so.%d { global: nvrtc*; }; libcudart.so.%d {};".formatted(major, major));
            for (String name : List.of("libnvrtc.so." + major, "libcudart.so." + major, "libnvidia-ml.so.1")) {
                Files.createSymbolicLink(folder.resolve(name), Path.of("libcuda.so.1"));
            }
        }
        output(new ProcessBuilder(
                "g++", "-std=c++17", "-fPIC", "-c", "src/test/cpp/cuda_stand_in.cpp", "-o", libraries + "/code.o"));
        for (Path folder : List.of(libraries.resolve("cuda12"), libraries.resolve("cuda13"))) {
            output(new ProcessBuilder(
                            "g++",
                            "-shared",
                            "../code.o",
                            "-Wl,--version-script=versions",
                            "-ldl",
                            "-o",
                            "libcuda.so.1")
                    .directory(folder.toFile()));
        }
    }

    @BeforeEach
    void findAFreePort() throws IOException {
        try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            port = probe.getLocalPort();
        }
    }

    @AfterEach
    void stop() {
        processes.forEach(Process::destroyForcibly);
    }

    @Test
    void callersContextIsLeftAsItWasAndAnyGpusDefaultStreamCanBeWrapped() throws Exception {
        assertThat(output(rank("contexts", 0, 1, "GPUS=1:1,2:2"))).endsWith("passed");
    }

    @Test
    void windowsOfVirtualMemoryAreSharedAndSleepGivesTheirPagesBack() throws Exception {
        assertThat(outputs(rank("windows", 0, 2, "GPUS=1:1"), rank("windows", 1, 2, "GPUS=2:2")))
                .allMatch(output -> output.endsWith("passed"));
    }

    @Test
    @FullRunOnly
    void confinedGpusAreInternodeWithAWarning() throws Exception {
        assertThat(outputs(
                        rank("nodes", 0, 2, "GPUS=1:1", "CONFINED=1"), rank("nodes", 1, 2, "GPUS=2:2", "CONFINED=1")))
                .allSatisfy(output -> assertThat(output)
                        .contains("cannot map the memory of rank", "--gpus-per-node")
                        .endsWith("[0, 1]"));
    }

    @Test
    @FullRunOnly
    void migSlicesOfOneCardAreInternodeAndRanksOfOneSliceAreNot() throws Exception {
        assertThat(outputs(
                        rank("nodes", 0, 3, "GPUS=1:1"),
                        rank("nodes", 1, 3, "GPUS=1:2"),
                        rank("nodes", 2, 3, "GPUS=1:1")))
                .containsOnly("[0, 1, 0]");
    }

    @Test
    @FullRunOnly
    void gpusOfOneNvlinkDomainAreIntranodeAcrossMachines() throws Exception {
        assumeTrue(
                onOtherMachine(new ProcessBuilder(new ArrayList<>(List.of("true"))))
                                .start()
                                .waitFor()
                        == 0,
                "it needs PID namespaces");

        assertThat(outputs(
                        rank("nodes", 0, 4, "GPUS=1:1", "CLIQUE=7"),
                        onOtherMachine(rank("nodes", 1, 4, "GPUS=1:2", "CLIQUE=7")),
                        onOtherMachine(rank("nodes", 2, 4, "GPUS=1:3", "CLIQUE=8")),
                        onOtherMachine(rank("nodes", 3, 4, "GPUS=1:4"))))
                .containsOnly("[0, 0, 1, 2]");
        assertThat(outputs(
                        rank("windows", 0, 2, "GPUS=1:1", "CLIQUE=7"),
                        onOtherMachine(rank("windows", 1, 2, "GPUS=1:2", "CLIQUE=7"))))
                .allMatch(output -> output.endsWith("passed"));
    }

    @Test
    @FullRunOnly
    void cuda12DriverWorksWithItsBindingsAndOtherwiseSaysHowToGetThem() throws Exception {
        String bindings = output(new ProcessBuilder("../libexec/cuda12"))
                .lines()
                .reduce((first, last) -> last)
                .orElseThrow()
                .replaceAll("^[^/]*", "");
        ProcessBuilder[] ranks = {
            rank("windows", 0, 2, "GPUS=1:1", "VERSION=12020"),
            rank("windows", 1, 2, "GPUS=2:2", "VERSION=12020"),
            rank("contexts", 0, 1, "GPUS=1:1,2:2", "VERSION=12020")
        };
        for (ProcessBuilder rank : ranks) {
            int classPath = rank.command().indexOf("-cp") + 1;
            rank.command().set(classPath, bindings + "/*:" + rank.command().get(classPath));
            rank.environment()
                    .put("LD_LIBRARY_PATH", libraries.resolve("cuda12").toString());
        }

        assertThat(outputs(ranks)).allMatch(output -> output.endsWith("passed"));
        assertThat(output(rank("refusal", 0, 1, "GPUS=1:1", "VERSION=12020")))
                .contains("supports CUDA 12.2", "SHUNT_CUDA=12");
    }

    private ProcessBuilder rank(String scenario, int rank, int ranks, String... settings) {
        ProcessBuilder jvm =
                Jvm.of(StandInRankMain.class, List.of("-Dshunt.cuda.assumeDriver=true"), List.of(scenario));
        Map<String, String> environment = jvm.environment();
        environment.keySet().removeIf(name -> name.startsWith("CUDA_") || name.startsWith("NCCL_"));
        environment.putAll(Map.of(
                "LD_LIBRARY_PATH",
                libraries.resolve("cuda13").toString(),
                "STAND_IN_FOLDER",
                pages.toString(),
                "STAND_IN_VERSION",
                "13000",
                "SHUNT_CACHE_DIR",
                libraries.resolve("cache").toString(),
                "SHUNT_RENDEZVOUS",
                "127.0.0.1:" + port,
                "RANK",
                "" + rank,
                "WORLD_SIZE",
                "" + ranks));
        Arrays.stream(settings)
                .map(setting -> setting.split("="))
                .forEach(setting -> environment.put("STAND_IN_" + setting[0], setting[1]));
        return jvm;
    }

    // Shunt takes another PID namespace for another machine.
    private static ProcessBuilder onOtherMachine(ProcessBuilder rank) {
        rank.command().addAll(0, OTHER_MACHINE);
        return rank;
    }

    private List<String> outputs(ProcessBuilder... ranks) throws Exception {
        List<Process> started = new ArrayList<>();
        for (ProcessBuilder rank : ranks) {
            started.add(rank.redirectErrorStream(true).start());
        }
        processes.addAll(started);
        List<String> outputs = new ArrayList<>();
        for (Process process : started) {
            outputs.add(outputOf(process));
        }
        return outputs;
    }

    private static String output(ProcessBuilder program) throws Exception {
        return outputOf(program.redirectErrorStream(true).start());
    }

    private static String outputOf(Process process) throws Exception {
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8).strip();
        assertThat(process.waitFor()).as(output).isZero();
        return output;
    }
}
