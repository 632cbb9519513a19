package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.bench.timing.Samples;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.device.Device;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.List;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowFileReader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class EpBenchTest {
    private static final String SMALL = "--device cpu -d 64 -e 16 -t 8 -w 0 -i 3 ";
    private static final PrintWriter QUIET = new PrintWriter(new StringWriter());

    private final StringWriter out = new StringWriter();
    private final StringWriter err = new StringWriter();

    @ParameterizedTest
    @ValueSource(strings = {"-a ll", "-a ht -q", "-a ht --weights-in-combine --datatype fp32"})
    void baselineIsValidatedAndSharesTheFloor(String flags) throws IOException {
        List<JsonNode> lines = json("--ranks 1 -V --baseline NCCL " + flags);
        List<JsonNode> last = lines.subList(lines.size() - 4, lines.size());
        assertThat(last)
                .extracting(
                        line -> line.get("op").asText() + " " + line.get("path").asText())
                .endsWith("dispatch nccl", "combine nccl");
        assertThat(last.get(2).get("floor_us")).isEqualTo(last.get(0).get("floor_us"));
    }

    @Test
    void slowdownsBesideAGemmAreReportedForEachOperation() {
        assumeTrue(Boolean.getBoolean("shunt.cuda") || Device.auto().isCuda(), "it needs a GPU");
        String[] arguments = "--device cuda -a ht -q -t 1024 --max-num-sms 16 --beside-gemm -V --json".split(" ");

        assertThat(Commands.run(new EpBench(), new PrintWriter(out), QUIET, arguments))
                .isZero();
        assertThat(out.toString().lines().skip(1)).hasSize(2).allMatch(line -> line.contains("gemm_slowdown"));
    }

    @Test
    void shortFlagsOfNcclEpMeanTheirLongOnes() throws IOException {
        JsonNode line =
                json("--ranks 2 -a ht -A 4 -M -z -S 3 -N -I -U -D -l 5 -V").get(0);

        assertThat(List.of("dynamic_tokens", "zcopy", "non_uniform_tokens", "validated"))
                .allMatch(field -> line.get(field).asBoolean());
        assertThat(line.get("max_num_sms").asInt()).isEqualTo(3);
        assertThat(line.get("tokens_sent").asInt()).isEqualTo(5);
        assertThat(err.toString()).doesNotContain("no effect");
    }

    @ParameterizedTest
    @CsvSource({
        "-a ht -m local_dup, --ht-em-mode",
        "-a ht -X 8, --shuffle-sms",
        "-a ht -P 8, --preprocess-num-sms",
        "-R 0, --max-recv-token-slots-per-rank",
        "-A 8, --expert-major-alignment",
        "-a ht -L fl -A 8, --expert-major-alignment"
    })
    void flagOfNcclEpGetsOneLineThatSaysWhyItHasNoEffect(String flags, String name) throws IOException {
        assertThat(json("--ranks 1 -V " + flags)).isNotEmpty();
        assertThat(err.toString().lines())
                .filteredOn(line -> line.contains(name + " has no effect: "))
                .hasSize(1);
    }

    @Test
    void recordedRoutingDecidesTheBytesAndEverySampleIsSaved(@TempDir Path folder) throws IOException {
        // Top-2. Both ranks' tokens choose experts of rank 0, so only rank 1's cross a link.
        Path ids = folder.resolve("ids");
        ByteBuffer chosen = ByteBuffer.wrap(new byte[] {0, 1, 2, -1});
        new SafetensorsWriter()
                .add("topk_idx", StoredType.I8, List.of(2L, 2L), List.of(chosen))
                .write(ids);
        Path samples = folder.resolve("samples.arrow");
        List<JsonNode> lines = json("--ranks 2 -V --routing " + ids + " --arrow " + samples);

        assertThat(lines.get(0).get("top_k").asInt()).isEqualTo(2);
        assertThat(lines.get(0).get("floor_bytes").asInt()).isEqualTo((16 + 24) * 64 * 2);
        assertThat(lines.get(1).get("link_bytes").asInt()).isBetween(8 * 64 * 2, 12 * 64 * 2);
        try (BufferAllocator allocator = new RootAllocator();
                ArrowFileReader reader = new ArrowFileReader(FileChannel.open(samples), allocator)) {
            reader.loadNextBatch();
            VectorSchemaRoot table = reader.getVectorSchemaRoot();
            assertThat(table.getRowCount()).isEqualTo(2 * 3);
            assertThat(table.getVector("op").getObject(3)).hasToString("combine");
            assertThat(table.getVector("median_us").getObject(3))
                    .isEqualTo(lines.get(1).get("median_us").asDouble());
        }
        assertThat(List.of(" -k 3", " --skew 1", " --arrow " + ids))
                .allMatch(more ->
                        Commands.run(new EpBench(), QUIET, QUIET, (SMALL + "--routing " + ids + more).split(" "))
                                == Commands.BAD_INPUT);
    }

    @Test
    void maskTestPasses() throws IOException {
        assertThat(json("--mask-test -V")).hasSize(2).allMatch(line -> line.get("mask_test")
                .asBoolean());
    }

    @Test
    void jsonHasALineForEachOperationWithTheContractsFields() throws IOException {
        List<JsonNode> lines = json("--ranks 2 -V -k 16 --disable-token-dropping");

        assertThat(lines).extracting(line -> line.get("op").asText()).containsExactly("dispatch", "combine");
        for (JsonNode line : lines) {
            assertThat(line.get("device").asText()).isEqualTo("cpu");
            assertThat(line.get("ranks").asInt()).isEqualTo(2);
            assertThat(line.get("validated").asBoolean()).isTrue();
            assertThat(line.get("median_us").asDouble())
                    .isPositive()
                    .isLessThanOrEqualTo(line.get("p99_us").asDouble());
            assertThat(line.get("floor_us").asDouble()).isPositive();
            assertThat(line.get("floor_bytes").asLong()).isEqualTo(2 * 8 * (1 + 16) * 128);
            assertThat(line.get("network_bytes").asLong()).isZero();
            assertThat(line.get("staging_bytes").asLong()).isPositive();
        }
        assertThat(lines.get(1).get("link_bytes").asLong()).isEqualTo(2 * (8 * 128 + 16)); // marked rows and a header
    }

    @ParameterizedTest
    @CsvSource({
        "--ranks 4 --non-uniform-tokens --skew 1.2 --zcopy, marked, marked",
        "--ranks 4 --skew 1.2 --zcopy -t 32, direct, window",
        "--ranks 4 --zcopy -t 32 --transfer pull, window, window",
        "--ranks 4 -t 32, pull, staged",
        "--ranks 3 -L rm --transfer push -t 32 --dispatch-less-than-max-tokens 13 --topk-idx-int32, push, staged",
        "--ranks 3 -L rm -t 32 --dispatch-less-than-max-tokens 3, marked, marked",
        "--ranks 1 --dispatch-less-than-max-tokens 0 --datatype fp32 --profile, direct, staged"
    })
    void flagsValidateAndChooseThePath(String flags, String dispatch, String combine) throws IOException {
        assertThat(json("-V " + flags))
                .extracting(line -> line.get("path").asText())
                .containsExactly(dispatch, combine);
    }

    @ParameterizedTest
    @CsvSource({
        "--timing step, step, marked+marked",
        "--timing STEP -t 32 --split both, step, push+staged",
        "--timing step --masking --zcopy, step, push+staged",
        "--workspace -L rm -t 32, step, direct+window",
        "--timing in-layer -i 1, in-layer, marked+marked"
    })
    void wholeStepIsOneValidatedLineWithBothOperationsBytes(String flags, String timing, String path)
            throws IOException {
        JsonNode line =
                json("--ranks 2 -V -k 16 --disable-token-dropping " + flags).get(0);

        assertThat(out.toString().lines()).hasSize(1);
        assertThat(List.of("op", "timing", "path", "validated"))
                .extracting(field -> line.get(field).asText())
                .containsExactly("step", timing, path, "true");
        int rows = flags.contains("-L rm") ? 2 : 16;
        assertThat(line.get("floor_bytes").asLong())
                .isEqualTo(2 * 2 * line.get("tokens").asLong() * (1 + rows) * 128);
    }

    @Test
    void tokenCrossesTheNetworkToARankOnceHoweverManyOfItsExpertsLiveThere() throws IOException {
        long minimum = 4 * 3 * 8 * 14336; // every token visits every rank, through four experts each

        for (JsonNode line : json("--ranks 4 --ranks-per-node 2 -V -d 7168 -k 16 --disable-token-dropping")) {
            assertThat(line.get("link_bytes").asLong()).isBetween(minimum, minimum * 103 / 100);
            assertThat(line.get("network_bytes").asLong()).isBetween(minimum * 2 / 3, minimum * 2 / 3 * 103 / 100);
        }
    }

    @ParameterizedTest
    @CsvSource({
        "--ranks 3 --expert-major-alignment 16 --user-handle-mem --chunk-tokens 1, pull, staged",
        "--ranks 3 --zcopy --dynamic-tokens --non-uniform-tokens, direct, window",
        "--ranks 3 --zcopy --transfer pull --dynamic-tokens --non-uniform-tokens, window, window",
        "--ranks 2 -L fl --zcopy --transfer push --max-recv-token-slots-per-rank 0, direct, window",
        "--ranks 2 -L flat --transfer push --max-recv-token-slots-per-rank 16 --expert-id-kind global, push, staged"
    })
    void highThroughputTimesRouteAloneAndSaysWhichPathRan(String flags, String dispatch, String combine)
            throws IOException {
        List<JsonNode> lines = json("-a ht -V " + flags);

        assertThat(lines).extracting(line -> line.get("op").asText()).containsExactly("route", "dispatch", "combine");
        assertThat(lines).extracting(line -> line.get("path").asText()).endsWith(dispatch, combine);
    }

    @Test
    void tokenCrossesTheNetworkOnceANodeWithHighThroughput() throws IOException {
        long minimum = 8 * 8 * 14336; // every token visits every rank

        for (JsonNode line :
                json("-a ht --ranks 8 --ranks-per-node 4 -V -d 7168 -k 16").subList(1, 3)) {
            assertThat(line.get("network_bytes").asLong()).isBetween(minimum, minimum * 103 / 100);
            assertThat(line.get("link_bytes").asLong()).isBetween(7 * minimum, 7 * minimum * 103 / 100);
        }
    }

    @Test
    void capacityThatOverflowsFailsTheRun() {
        assertThat(run("-a ht --max-recv-token-slots-per-rank 3")).isEqualTo(1);
        assertThat(err.toString()).contains("the handle's capacity is 3");
    }

    @Test
    void tableShowsMemoryByPurpose() {
        assertThat(run("-a ht --ranks 2")).isZero();
        assertThat(out.toString())
                .contains("x floor", "GB/s", "staging for intranode peers", "the handle's routing", "received rows");
    }

    @Test
    void runThatWasNotValidatedSaysSo() throws IOException {
        assertThat(json("--dispatch-only")).singleElement().matches(line -> !line.get("validated")
                .asBoolean());
    }

    @ParameterizedTest
    @CsvSource({
        "-i 0, --iters must be",
        "--skew NaN, --skew must be",
        "--dynamic-tokens, needs -a ht",
        "--beside-gemm, needs a GPU",
        "--timing layer, in-layer",
        "--timing step --dispatch-only, needs --timing operations",
        "--workspace --timing operations, alternate",
        "--workspace --masking, masking",
        "-a ht -L rm, use FLAT",
        "-a ht --expert-major-alignment 70000, alignment must be from",
        "-a ht --max-recv-token-slots-per-rank -1, capacity must be",
        "--dispatch-less-than-max-tokens 9, from 0 to --tokens (8)",
        "-t 100000 -d 100000, this case needs"
    })
    void badUsageGetsStatusTwo(String flags, String cause) {
        assertThat(run(flags)).isEqualTo(2);
        assertThat(err.toString()).contains(cause);
    }

    @ParameterizedTest
    @CsvSource({
        "--dispatch-quantization ds-fp8e3m4 --combine-quantization fp8, 0.54, 0.54",
        "-a ht --ranks-per-node 1 --dispatch-quantization mxfp8 --combine-quantization nvfp4, 0.54, 0.3",
        "-L rm --mxfp8 --column-major-scales --combine-quantization fp8, 0.54, 0.54",
        "-a ht -L fl --dispatch-quantization scales-forward --scales-forward-token-dtype fp4x2, 0.27, 1"
    })
    void quantizedRowsValidateAndTakeLessOfTheLink(String flags, double dispatch, double combine) throws IOException {
        String shape = "--ranks 2 -d 7168 -i 1 -V ";
        List<JsonNode> quantized = json(shape + flags);
        out.getBuffer().setLength(0);
        List<JsonNode> plain = json(shape + flags.replaceAll("--(dispatch-q|mxfp8).*", "--combine-quantization none"));

        IntToDoubleFunction ratio =
                line -> quantized.get(line).get("link_bytes").asDouble()
                        / plain.get(line).get("link_bytes").asDouble();
        assertThat(ratio.applyAsDouble(plain.size() - 2)).isBetween(0.25, dispatch);
        assertThat(ratio.applyAsDouble(plain.size() - 1)).isBetween(0.25, combine);
    }

    @ParameterizedTest
    @CsvSource({
        "--mxfp8 --dispatch-quantization fp8, takes no other",
        "--scales-forward-token-dtype fp16, need --dispatch-quantization scales-forward",
        "--dispatch-quantization scales-forward --scales-forward-token-dtype fp4x2 -d 37, holds pairs"
    })
    void quantizationFlagsThatConflictAreRefused(String flags, String cause) {
        assertThat(run(flags)).isEqualTo(2);
        assertThat(err.toString()).contains(cause);
    }

    @Test
    void samplesGiveTheMedianAndTheNearestRank() {
        Samples samples = new Samples(
                IntStream.rangeClosed(1, 200).mapToObj(i -> 201.0 - i).toList());

        assertThat(samples.median()).isEqualTo(100.5);
        assertThat(samples.p99()).isEqualTo(198);
    }

    @Test
    void tailIsOfSingleRepeatsLessTheClocksOwnTime() {
        // The clock adds 2 us to each repeat. Two of a hundred are slow, which no mean would show.
        List<Double> clocked =
                IntStream.range(0, 100).mapToObj(i -> i < 2 ? 61.0 : 11.0).toList();
        Samples samples = new Samples(List.of(10.0, 10.0, 10.0)).withClocked(clocked);

        assertThat(samples.median()).isEqualTo(10);
        assertThat(samples.p99()).isEqualTo(59);
    }

    private List<JsonNode> json(String flags) throws IOException {
        assertThat(run("--json " + flags)).as(err.toString()).isZero();
        return new ObjectMapper()
                .readerFor(JsonNode.class)
                .<JsonNode>readValues(out.toString())
                .readAll();
    }

    private int run(String flags) {
        return Commands.run(new EpBench(), new PrintWriter(out), new PrintWriter(err), (SMALL + flags).split(" "));
    }
}
