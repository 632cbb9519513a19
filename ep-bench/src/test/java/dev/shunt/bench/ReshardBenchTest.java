package dev.shunt.bench;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class ReshardBenchTest {
    private static final String MESHES =
            "--src-mesh-dims 1,2 --dst-mesh-dims 1,2 --tensor-dims 256,512 --iterations 1 ";

    private final StringWriter out = new StringWriter();
    private final StringWriter err = new StringWriter();

    @Test
    void quantizeOnlyTimesBothWaysAgainstTheBytesThatMustMove() throws IOException {
        List<JsonNode> lines = json("--quantize-only --tensor-dims 3,130,200 --recipe fp8 --validate");

        assertThat(lines).extracting(line -> line.get("op").asText()).containsExactly("quantize", "dequantize");
        assertThat(lines).allSatisfy(line -> {
            assertThat(line.get("validated").asBoolean()).isTrue();
            assertThat(line.get("floor_bytes").asLong()).isEqualTo(3 * (130 * 200 * 3 + 4 * 4));
            assertThat(line.get("median_us").asDouble()).isPositive();
        });
    }

    @ParameterizedTest
    @CsvSource({"0.02, 0.038, 0.05, ''", "0.02, 0.018, 0.022, --api window", "1, 1, 1.02, --disable-nvlink"})
    void changedCountsWhatCrossed(double share, double least, double most, String flags) throws IOException {
        JsonNode line = json((MESHES + "--warmup 1 --validate --changed " + share + " " + flags).strip())
                .get(0);

        assertThat(line.get("validated").asBoolean()).isTrue();
        assertThat(line.get("link_bytes").asDouble() / (256 * 512 * 2)).isBetween(least, most);
        assertThat(line.get("baseline_bytes").asLong()).isEqualTo(256 * 512);
    }

    @ParameterizedTest
    @CsvSource({
        "--api window, direct, 1, 0",
        "--ranks-per-node 2 --num-tensors 3 --dtype int64, staged, 12, 12",
        "--api window --recipe fp8, direct, 0.52, 0",
        "--recipe fp8 --block 1x128 --dequantize, staged, 0.52, 0",
        "--recipe mxfp8 --gpus-per-node 2, staged, 0.53, 0.53"
    })
    void reshardValidatesAndCountsItsBytes(String flags, String path, double link, double network) throws IOException {
        JsonNode line = json(MESHES + flags + " --validate").get(0);
        double ofBf16 = 256 * 512 * 2;

        assertThat(line.get("op").asText()).isEqualTo("reshard");
        assertThat(line.get("path").asText()).isEqualTo(path);
        assertThat(line.get("validated").asBoolean()).isTrue();
        assertThat(line.get("link_bytes").asLong() / ofBf16).isBetween(0.94 * link, link);
        assertThat(line.get("network_bytes").asLong() / ofBf16).isBetween(0.94 * network, network);
        assertThat(line.get("staging_bytes").asLong() > 0).isEqualTo(path.equals("staged"));
    }

    @Test
    void eachShapeIsRunWithEachPairOfDimensionsThatItHas() throws IOException {
        List<JsonNode> lines = json("--src-mesh-dims 1x2 --dst-mesh-dims 2x1 --tensor-dims 8x16:4,4,4"
                + " --src-shard-dims 0,1 --dst-shard-dims 1,2 --iterations 1 --validate");

        assertThat(lines)
                .map(line ->
                        line.get("tensor_dims") + " " + line.get("src_shard_dim") + " " + line.get("dst_shard_dim"))
                .containsExactly("[8,16] 0 1", "[4,4,4] 0 1", "[4,4,4] 1 2");
        assertThat(lines).map(line -> line.get("link_bytes").asLong()).containsExactly(512L, 256L, 256L);
        assertThat(err.toString()).contains("skipping [8, 16]");
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "--algorithm ring",
                "--copy-algorithm pipe",
                "--lb-mode uniform",
                "--num-comms 2",
                "--no-dedup",
                "--validate-iterations 3",
                "--use-default-stream",
                "--print-all-ranks",
                "--metrics-output samples.json"
            })
    void flagOfNcclM2nGetsOneLineThatSaysWhyItHasNoEffect(String flag) throws IOException {
        assertThat(json(MESHES + "--plan-only " + flag)).hasSize(1);
        assertThat(err.toString().lines()).singleElement().asString().contains(flag.split(" ")[0] + " has no effect: ");
    }

    @Test
    void modelIsMovedAndItsPlanCrossesOnceForEachNodeEvenly(@TempDir Path directory) throws IOException {
        ObjectNode model = new ObjectMapper().createObjectNode();
        for (int layer = 0; layer < 4; layer++) {
            for (String name : List.of("self_attn.q_proj", "self_attn.o_proj", "mlp.gate")) {
                describe(model, "model.layers." + layer + "." + name + ".weight", "BF16", 64, 64);
            }
            for (int expert = 0; expert < 4; expert++) {
                String name = "model.layers." + layer + ".mlp.experts." + expert + ".down_proj.weight";
                describe(model, name, "F8_E4M3", 128, 256);
                describe(model, name + "_scale_inv", "F32", 1, 2);
            }
        }
        Files.writeString(directory.resolve("model"), model.toString());
        Files.writeString(directory.resolve("system"), """
                {"train": {"num_gpus": 4, "pp_size": 2, "ep_size": 2}, "generation": {"num_gpus": 8, "tp_size": 2}}
                """);
        String files = "--gpus-per-node 4 --model-config " + directory.resolve("model") + " --system-config "
                + directory.resolve("system");
        JsonNode plan = json(files + " --plan-only").get(0);
        JsonNode run = json(files + " --validate --iterations 1").get(0);

        long bytes = 4 * (3 * 64 * 64 * 2 + 4 * (128 * 256 + 8));
        assertThat(plan.get("network_bytes").asLong())
                .isEqualTo(2 * bytes)
                .isEqualTo(plan.get("min_network_bytes").asLong());
        assertThat(run.get("network_bytes")).isEqualTo(plan.get("network_bytes"));
        assertThat(run.get("link_bytes")).isEqualTo(plan.get("link_bytes"));
        assertThat(plan.get("busiest_sender_network_bytes").asLong()).isLessThan(2 * bytes / 4 * 12 / 10);
        assertThat(plan.get("busiest_receiver_network_bytes").asLong()).isLessThan(2 * bytes / 8 * 12 / 10);
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "model.safetensors"})
    void checkpointServesAsAModelFile(String name, @TempDir Path directory) throws IOException {
        new SafetensorsWriter()
                .add("layers.0.q_proj.weight", StoredType.BF16, List.of(8L, 4L), List.of(ByteBuffer.allocate(64)))
                .add("layers.0.norm.weight", StoredType.F32, List.of(4L), List.of(ByteBuffer.allocate(16)))
                .write(directory.resolve("model.safetensors"));
        Path system = Files.writeString(directory.resolve("system"), """
                {"train": {"num_gpus": 1}, "generation": {"num_gpus": 2, "tp_size": 2}}
                """);

        JsonNode run = json("--validate --model-config " + directory.resolve(name) + " --system-config " + system)
                .get(0);

        assertThat(run.get("link_bytes").asLong()).isEqualTo(64 + 2 * 16);
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "--quantize-only | name a recipe",
                "--quantize-only --recipe fp8 --api window | no effect",
                "--tensor-dims 4,0 | from 1",
                "--tensor-dims 9999999,9999999 | there is room for",
                "--tensor-dims 4x: | from 1",
                "--src-shard-dims 0,1 --dst-shard-dims 0,1,1 | as many of each",
                "--iterations 0 | --iterations",
                "--src-shard-dim 2 | from -1 to 1",
                "--src-mesh-dims 1,2,3 | replicas, then shards",
                "--ranks 3 | have 4 ranks",
                "--dtype int32 --recipe fp8 | there is none",
                "--model-config x | go together",
                "--tensor-dims 8,8 --path direct | DIRECT",
                "--bucket-bytes 1 | size of a bucket"
            })
    void badUsageIsRefused(String flags, String cause) {
        assertThat(run(flags)).as(err.toString()).isEqualTo(2);
        assertThat(err.toString()).contains(cause);
    }

    private static void describe(ObjectNode model, String name, String dtype, int rows, int columns) {
        model.putObject(name).put("dtype", dtype).putArray("shape").add(rows).add(columns);
    }

    private List<JsonNode> json(String flags) throws IOException {
        out.getBuffer().setLength(0);
        assertThat(run("--json " + flags)).as(err.toString()).isZero();
        return new ObjectMapper()
                .readerFor(JsonNode.class)
                .<JsonNode>readValues(out.toString())
                .readAll();
    }

    private int run(String flags) {
        String[] words = ("--device cpu --warmup 0 " + flags).split(" ");
        return Commands.run(new ReshardBench(), new PrintWriter(out), new PrintWriter(err), words);
    }
}
