package dev.shunt.bench.targets;

import dev.shunt.bench.targets.Goal.Result;
import dev.shunt.bench.targets.Goal.Unit;
import dev.shunt.device.ShuntException;
import dev.shunt.test.EpTest;
import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.VerboseMode;

/** The targets that need a JVM of their own: what a call costs its thread, and how soon a first step has run. */
final class HostCosts {
    private static final String FIRST_STEP = "--device cuda --ranks 1 -t 8 -d 7168 -e 256";

    private HostCosts() {}

    static List<Goal> goals() {
        return List.of(
                new Goal("a step's calls, over two bare launches", Unit.MICROS, 2, unused -> enqueuing()),
                new Goal("first run, with an empty JIT cache", Unit.SECONDS, 5, unused -> lastOfRuns(1)),
                new Goal("first run, with a warm JIT cache", Unit.SECONDS, 2, unused -> lastOfRuns(2)));
    }

    private static Result enqueuing() {
        double step = scoreOf("step");
        double bare = scoreOf("twoBareLaunches");
        return new Result(step - bare, step, bare);
    }

    private static double scoreOf(String method) {
        try {
            RunResult result = new Runner(new OptionsBuilder()
                            .include("StepBenchmark." + method + "$")
                            .verbosity(VerboseMode.SILENT)
                            .shouldFailOnError(true)
                            .build())
                    .runSingle();
            return result.getPrimaryResult().getScore();
        } catch (RunnerException e) {
            throw new ShuntException("JMH failed on StepBenchmark." + method + ": " + e.getMessage(), e);
        }
    }

    /** From the start of the JVM until {@code ep_test} has checked three steps. */
    private static Result lastOfRuns(int count) {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--enable-native-access=ALL-UNNAMED",
                "-cp",
                System.getProperty("java.class.path"),
                EpTest.class.getName()));
        command.addAll(List.of(FIRST_STEP.split(" ")));
        try {
            Path cache = Files.createTempDirectory("shunt-cache");
            try {
                ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
                builder.environment().put("SHUNT_CACHE_DIR", cache.toString());
                double seconds = 0;
                for (int run = 0; run < count; run++) {
                    seconds = secondsOf(builder);
                }
                return Result.alone(seconds);
            } finally {
                delete(cache);
            }
        } catch (IOException e) {
            throw new ShuntException("cannot time a first run: " + e.getMessage(), e);
        }
    }

    private static double secondsOf(ProcessBuilder builder) throws IOException {
        long startNs = System.nanoTime();
        Process process = builder.start();
        try (BufferedReader lines = process.inputReader(StandardCharsets.UTF_8)) {
            String last = "";
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                if (line.startsWith("PASS")) {
                    return (System.nanoTime() - startNs) / 1e9;
                }
                last = line;
            }
            throw new IOException(last);
        } finally {
            process.onExit().join();
        }
    }

    private static void delete(Path folder) throws IOException {
        try (java.util.stream.Stream<Path> paths = Files.walk(folder)) {
            for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
                Files.delete(path);
            }
        }
    }
}
