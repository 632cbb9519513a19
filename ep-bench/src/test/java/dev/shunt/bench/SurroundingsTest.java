package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.cli.Shunt;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.test.EpTest;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The commands with a small heap, a full disk, another locale, and files as people save them. */
class SurroundingsTest {
    private static final Map<String, Supplier<BaseCommand>> COMMANDS = Map.of(
            "ep_test", EpTest::new, "ep_bench", EpBench::new, "reshard_bench", ReshardBench::new, "shunt", Shunt::new);
    private static final String CHECKPOINT = "../cli/src/test/resources/qwen3-moe-tiny";

    @TempDir
    Path directory;

    private record Outcome(int status, String out, String err) {}

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "ep_bench -a ht -q -t 1048576 --ranks 8 --device cpu | of Java heap",
                "ep_test -a ht -q -t 1048576 -k 32 --ranks 16 --device cpu | of Java heap",
                "reshard_bench --tensor-dims 999999999,999999999 --plan-only | at most 2^40 elements",
                "reshard_bench --num-tensors 100000 --src-mesh-dims 1,512 --dst-mesh-dims 1,512 | of Java heap",
                "reshard_bench --model-config /dev/zero --system-config /dev/zero | a device"
            })
    void hugeCaseIsRefusedBeforeItFillsASmallHeap(String line, String cause) throws Exception {
        assertRefused(inOwnProcess("", List.of(line.split(" "))), cause);
    }

    @Test
    void headerOfMillionsOfEntriesIsRefusedBeforeItFillsASmallHeap() throws Exception {
        byte[] header = IntStream.range(0, 7_000_000)
                .mapToObj(index -> "\"" + index + "\":\"\"")
                .collect(Collectors.joining(",", "{\"__metadata__\":{", "}}"))
                .getBytes(StandardCharsets.UTF_8);
        Path file = directory.resolve("many.safetensors");
        Files.write(
                file,
                ByteBuffer.allocate(Long.BYTES)
                        .order(ByteOrder.LITTLE_ENDIAN)
                        .putLong(header.length)
                        .array());
        Files.write(file, header, StandardOpenOption.APPEND);

        assertRefused(
                inOwnProcess("", List.of("shunt", "quantize", "" + file, directory + "/out", "--recipe", "fp8")),
                "past a limit for JSON");
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "quantize --recipe fp8",
                "reshard --src-mesh 2 --src-placement S0 --dst-mesh 2 --dst-placement S1"
            })
    void diskThatFillsLeavesNoOutput(String flags) throws Exception {
        List<String> line = new ArrayList<>(List.of(("shunt " + flags + " --device cpu").split(" ")));
        line.addAll(List.of(CHECKPOINT, directory.resolve("out").toString()));

        Outcome outcome = inOwnProcess("ulimit -f 40", line);

        assertThat(outcome.status).as(outcome.err).isEqualTo(Commands.FAILURE);
        assertThat(outcome.err).contains("cannot write it");
        assertThat(directory).isEmptyDirectory();
    }

    @ParameterizedTest
    @ValueSource(strings = {"tr-TR", "de-DE"})
    void localeAndCaseAndTheWayAFileWasSavedChangeNothing(String tag) throws IOException {
        Path folder = Files.createDirectory(directory.resolve("my files"));
        Path model = saved(folder, "{\n'w.q_proj.weight': {'Shape': [8, 4], 'DTYPE': 'i64', 'note': 1}\n}");
        Path system =
                saved(folder, "{\n'TRAIN': {'num_gpus': 2, 'TP_SIZE': 2},\n'GENERATION': {'num_gpus': 1}, 'x': []\n}");
        Locale usual = Locale.getDefault();
        Locale.setDefault(Locale.forLanguageTag(tag));
        try {
            run("ep_test -a LOW-LATENCY -L RM -s DISPATCH --expert-id-kind GLOBAL -t 2 -d 8");
            assertThat(run("ep_bench -a LL -t 2 -d 8 -e 8 -i 1 -w 0 --dispatch-quantization MXFP8 --dispatch-only"))
                    .containsPattern("dispatch +[a-z]+ +\\d+\\.\\d");
            String json = run(
                    "reshard_bench --api WINDOW --path DIRECT --iterations 1 --validate --json",
                    "--model-config=" + model,
                    "--system-config=" + system);
            assertThat(new ObjectMapper().readTree(json).get("link_bytes").asLong())
                    .isEqualTo(8 * 4 * 8);
        } finally {
            Locale.setDefault(usual);
        }
    }

    /** With a byte-order mark and CRLF. */
    private static Path saved(Path folder, String json) throws IOException {
        String text = (char) 0xfeff + json.replace('\'', '"').replace("\n", "\r\n");
        return Files.writeString(Files.createTempFile(folder, "a file", ".json"), text);
    }

    private static String run(String line, String... more) {
        List<String> words = new ArrayList<>(List.of((line + " --device CPU").split(" ")));
        words.addAll(List.of(more));
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        BaseCommand command = COMMANDS.get(words.remove(0)).get();
        int status = Commands.run(command, new PrintWriter(out), new PrintWriter(err), words.toArray(String[]::new));
        assertThat(status).as(err.toString()).isZero();
        return out.toString();
    }

    private static Outcome inOwnProcess(String limits, List<String> line) throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(List.of(
                "sh",
                "-c",
                limits + "\nexec \"$0\" -Xmx512m -XX:-UsePerfData \"$@\"",
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-cp",
                System.getProperty("java.class.path"),
                COMMANDS.get(line.get(0)).get().getClass().getName()));
        command.addAll(line.subList(1, line.size()));
        Process process = new ProcessBuilder(command).start();
        String err = new String(process.getErrorStream().readAllBytes(), StandardCharsets.UTF_8);
        String out = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        return new Outcome(process.waitFor(), out, err);
    }

    private static void assertRefused(Outcome outcome, String cause) {
        assertThat(outcome.status).as(outcome.err).isEqualTo(Commands.BAD_INPUT);
        assertThat(outcome.err).contains(cause).doesNotContain("Exception");
        assertThat(outcome.out).isEmpty();
    }
}
