package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.INDEX;
import static dev.shunt.cli.Fixtures.bytes;
import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.replace;
import static dev.shunt.cli.Fixtures.shunt;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.checkpoint.internal.convert.CheckpointConverter;
import dev.shunt.checkpoint.internal.convert.QuantizePlanner;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.Fp8Selection;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.device.Device;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Each gets status 2, a message that names the cause, and no output. */
class BadCheckpointTest {
    private static final String SHARD = "model-00001-of-00003.safetensors";

    @TempDir
    Path directory;

    private Path in;
    private Path out;

    @BeforeEach
    void copyModel() throws IOException {
        in = Fixtures.tinyModel(directory.resolve("in"));
        out = directory.resolve("out");
    }

    @Test
    void truncatedShard() throws IOException {
        Files.write(in.resolve(SHARD), Arrays.copyOf(Files.readAllBytes(in.resolve(SHARD)), 400_000));
        assertBothRefuse(SHARD, "truncated");
    }

    @ParameterizedTest
    @ValueSource(strings = {SHARD, INDEX, "config.json"})
    void lfsPointer(String name) throws IOException {
        Files.writeString(in.resolve(name), "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
        assertBothRefuse(name, "Git LFS pointer");
    }

    @ParameterizedTest
    @CsvSource({
        SHARD + ", gone.safetensors, which is missing",
        SHARD + ", ../in/" + SHARD + ", outside the folder",
        SHARD + ", /" + SHARD + ", outside the folder",
        SHARD + ", model-00002-of-00003.safetensors, where it is missing",
        "lm_head.weight, ghost, tensor 'ghost'",
        "weight_map, weights, has no \"weight_map\"",
        "}, ], not valid JSON"
    })
    void inconsistentIndex(String text, String replacement, String cause) throws IOException {
        replace(in.resolve(INDEX), text, replacement);
        assertBothRefuse(INDEX, cause);
    }

    @Test
    void missingShardWithNoIndex() throws IOException {
        Files.delete(in.resolve(INDEX));
        Files.delete(in.resolve(SHARD));
        assertBothRefuse("only 2 of 3 shards");
    }

    @Test
    void linksThatLeadNowhereOrInCircles() throws IOException {
        Path link = Files.createSymbolicLink(in.resolve("tokenizer.json"), Path.of("gone"));
        assertBothRefuse("tokenizer.json", "missing file");
        Files.delete(link);
        Files.createSymbolicLink(in.resolve("up"), Path.of(".."));
        assertBothRefuse("links back");
    }

    @Test
    void fp8WeightWithNoScales() {
        in = in.resolve(SHARD);
        new SafetensorsWriter()
                .add("w\u001b", StoredType.F8_E4M3, List.of(1L, 1L), bytes(1))
                .write(in);
        assertBothRefuse("'w\\x1b_scale_inv', are missing", "name the folder");
    }

    @Test
    void scalesOfOtherBlocks() {
        Path file = Fixtures.resource("quant/fp8-1x128.safetensors");
        shunt("dequantize", file, out, "--block", "128x128").assertRefused("F32[", "give the --block");
        shunt("dequantize", file, out).assertRefused("--block 128x128");
        assertThat(out).doesNotExist();
    }

    @Test
    void takenNameAndOtherQuantization() throws IOException {
        replace(in.resolve("config.json"), "{", "{\"quantization_config\": {\"quant_method\": \"awq\"},");
        shunt("quantize", in, out, "--recipe", "fp8").assertRefused("quantized already, by 'awq'");
        new SafetensorsWriter()
                .add("w", StoredType.F32, List.of(1L, 1L), floats(1))
                .add("w_scale_inv", StoredType.F32, List.of(1L), floats(1))
                .write(in.resolve(SHARD));
        shunt("quantize", in.resolve(SHARD), out, "--recipe", "fp8").assertRefused("is taken", "--exclude");
        assertThat(out).doesNotExist();
    }

    @Test
    void outputIsNeverTheInput() throws IOException {
        Path alias = Files.createSymbolicLink(directory.resolve("alias"), in);
        for (Path output : List.of(in, alias, in.resolve("fp8"), directory)) {
            shunt("quantize", in, output, "--recipe", "fp8").assertRefused("it is the input");
        }
        shunt("quantize", in.resolve(SHARD), alias.resolve(SHARD), "--recipe", "fp8")
                .assertRefused("it is the input");
        assertThat(in.resolve(SHARD))
                .hasSameBinaryContentAs(Fixtures.resource("qwen3-moe-tiny").resolve(SHARD));
    }

    @Test
    void failureMidwayLeavesTheOldOutput() throws IOException {
        Files.writeString(Files.createDirectory(out).resolve(SHARD), "old");
        try (Checkpoint checkpoint = Checkpoint.open(in);
                CheckpointConverter converter = new CheckpointConverter(
                        new QuantizePlanner(checkpoint, Recipe.mxfp8(), Fp8Selection.Filter.NONE, UserRules.NONE)
                                .plan(),
                        out)) {
            Files.write(in.resolve("model-00003-of-00003.safetensors"), new byte[8]);
            assertThatThrownBy(() -> converter.run(Device.cpu(), bytes -> {})).hasMessageContaining("shrank");
        }
        assertThat(out.toFile().list()).containsExactly(SHARD);
        assertThat(out.resolve(SHARD)).hasContent("old");
    }

    @ParameterizedTest
    @CsvSource({
        "--block 1x128, name a recipe",
        "--recipe fp8 --block 128, is not a block",
        "--recipe fp8 --block 0x1, is not a block",
        "--recipe mxfp8 --block 1x128, 1x32 or 32x1",
        "--recipe fp8 --include (, --include"
    })
    void badFlags(String flags, String cause) {
        List<Object> words = new ArrayList<>(List.of("quantize", in, out));
        words.addAll(List.of(flags.split(" ")));
        shunt(words.toArray()).assertRefused(cause);
    }

    private void assertBothRefuse(String... causes) {
        shunt("quantize", in, out, "--recipe", "fp8").assertRefused(causes);
        shunt("dequantize", in, out, "--block", "128x128").assertRefused(causes);
        assertThat(directory.toFile().list()).containsExactly("in");
    }
}
