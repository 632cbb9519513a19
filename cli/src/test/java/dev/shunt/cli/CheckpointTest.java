package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.INDEX;
import static dev.shunt.cli.Fixtures.bytes;
import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.json;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tensorsOf;
import static dev.shunt.cli.Fixtures.tinyModel;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** {@code shunt quantize} and {@code dequantize}, on checkpoints as people have them. */
class CheckpointTest extends CommandTest {
    private static final String QUERY = "model.layers.0.self_attn.q_proj.weight";

    @Test
    void folderBecomesOneThatTransformersCanLoad() throws IOException {
        quantize(tinyModel(in), out);

        Map<String, Fixtures.Contents> tensors = tensorsOf(out);
        assertThat(tensors.get(QUERY).description()).isEqualTo("F8_E4M3[192, 160]");
        assertThat(tensors.get(QUERY + "_scale_inv").description()).isEqualTo("F32[2, 2]");
        for (String spared : List.of("lm_head", "model.embed_tokens", "model.layers.1.mlp.gate", "model.norm")) {
            assertThat(tensors.get(spared + ".weight")).isEqualTo(tensorsOf(in).get(spared + ".weight"));
        }
        JsonNode index = json(out.resolve(INDEX));
        assertThat(index.get("weight_map").fieldNames()).toIterable().containsExactlyElementsOf(tensors.keySet());
        assertThat(index.at("/metadata/total_size").asLong())
                .isEqualTo(tensors.values().stream()
                        .mapToLong(tensor -> tensor.bytes().limit())
                        .sum());
        assertThat(index.at("/metadata/total_parameters").asLong()).isEqualTo(543712);
        ObjectNode config = (ObjectNode) json(out.resolve("config.json"));
        assertThat(config.remove("quantization_config")).isEqualTo(new ObjectMapper().readTree("""
                        {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
                         "weight_block_size": [128, 128], "modules_to_not_convert":
                         ["lm_head", "model.embed_tokens", "model.layers.0.mlp.gate", "model.layers.1.mlp.gate"]}
                        """));
        assertThat(config).isEqualTo(json(in.resolve("config.json")));
        assertThat(out.resolve("generation_config.json")).hasSameBinaryContentAs(in.resolve("generation_config.json"));
    }

    @Test
    void dequantizingRestoresTheFolderToWithinRounding() throws IOException {
        Path back = directory.resolve("back");
        quantize(tinyModel(in), out);
        shunt("dequantize", out, back).assertSucceeded();

        Map<String, Fixtures.Contents> before = tensorsOf(in);
        assertThat(tensorsOf(back)).containsOnlyKeys(before.keySet()).allSatisfy((name, tensor) -> {
            assertThat(tensor.description()).isEqualTo(before.get(name).description());
            for (int at = 0; at < tensor.bytes().limit(); at += 2) {
                float wanted = Floats.fromBf16(before.get(name).bytes().getShort(at));
                float error = Math.abs(Floats.fromBf16(tensor.bytes().getShort(at)) - wanted);
                assertThat(error <= Math.abs(wanted) / 15 + 1e-6).as(name).isTrue();
            }
        });
        assertThat(json(back.resolve("config.json"))).isEqualTo(json(in.resolve("config.json")));
        assertThat(json(back.resolve(INDEX))).isEqualTo(json(in.resolve(INDEX)));
    }

    @Test
    void includeAsksForWhatIsSparedAndExcludeWins() throws IOException {
        shunt(
                        "quantize",
                        tinyModel(in),
                        out,
                        "--recipe",
                        "mxfp8",
                        "--include",
                        "lm_head|embed",
                        "--include",
                        "q_proj",
                        "--exclude",
                        "\\.1\\.")
                .assertSucceeded();

        assertThat(tensorsOf(out).keySet())
                .filteredOn(name -> name.endsWith("_scale_inv"))
                .containsExactly(
                        "lm_head.weight_scale_inv", "model.embed_tokens.weight_scale_inv", QUERY + "_scale_inv");
        JsonNode settings = json(out.resolve("config.json")).get("quantization_config");
        assertThat(settings.get("quant_method").asText()).isEqualTo("mxfp8");
        assertThat(settings.get("modules_to_convert")).hasToString("[\"model.embed_tokens\"]");
        assertThat(settings.get("modules_to_not_convert").toString())
                .doesNotContain("lm_head")
                .contains("o_proj");
    }

    @Test
    void linksStrayFilesAndWindowsTextChangeNothing() throws IOException {
        Path blobs = tinyModel(directory.resolve("blobs"));
        quantize(blobs, directory.resolve("clean"));
        for (String name : List.of(INDEX, "config.json")) {
            Files.writeString(
                    blobs.resolve(name),
                    "\uFEFF" + Files.readString(blobs.resolve(name)).replace("\n", "\r\n"));
        }
        Files.createDirectories(in.resolve(".git"));
        for (String name : blobs.toFile().list()) {
            Files.createSymbolicLink(in.resolve(name), Path.of("../blobs", name));
        }
        for (String stray : List.of("model.safetensors", "old.safetensors", ".git/HEAD")) {
            Files.writeString(in.resolve(stray), "junk");
        }

        assertThat(quantize(in, out).err()).contains("model.safetensors is not in the index");
        for (String name : blobs.toFile().list()) {
            assertThat(out.resolve(name))
                    .hasSameBinaryContentAs(directory.resolve("clean").resolve(name));
            assertThat(Files.isSymbolicLink(out.resolve(name))).isFalse();
        }
        assertThat(out.toFile().list()).contains("old.safetensors").doesNotContain("model.safetensors", ".git");
    }

    @Test
    void whatIsNotAFloatMatrixIsCopiedAndMetadataIsKept() {
        new SafetensorsWriter()
                .note("format", "pt")
                .add("mask", StoredType.BOOL, List.of(1L, 3L), bytes(1, 0, 1))
                .add("packed", StoredType.F4, List.of(2L, 2L), bytes(0x12, 0x34))
                .add("packed_scale", StoredType.F8_E4M3, List.of(2L, 1L), bytes(0x38, 0x40))
                .add("exponents", StoredType.F8_E8M0, List.of(1L, 1L), bytes(127))
                .add("scalar", StoredType.F32, List.of(), floats(3))
                .add("bias", StoredType.F32, List.of(2L), floats(1, 2))
                .add("done", StoredType.F8_E4M3, List.of(1L, 1L), bytes(0x38))
                .add("done_scale_inv", StoredType.F32, List.of(1L, 1L), floats(2))
                .add("empty", StoredType.BF16, List.of(0L, 300L), List.of())
                .write(in);
        quantize(in, out);

        Map<String, Fixtures.Contents> expected = tensorsOf(in);
        expected.put("empty", new Fixtures.Contents("F8_E4M3[0, 300]", ByteBuffer.allocate(0)));
        expected.put("empty_scale_inv", new Fixtures.Contents("F32[0, 3]", ByteBuffer.allocate(0)));
        assertThat(tensorsOf(out)).isEqualTo(expected);
        try (SafetensorsFile file = SafetensorsFile.open(out)) {
            assertThat(file.metadata()).isEqualTo(Map.of("format", "pt"));
        }
    }

    @Test
    void unalignedDataIsRead() throws IOException {
        byte[] header =
                "{\"w\":{\"dtype\":\"F32\",\"shape\":[1,2],\"data_offsets\":[0,8]}} ".getBytes(StandardCharsets.UTF_8);
        ByteBuffer file = ByteBuffer.allocate(16 + header.length).order(ByteOrder.LITTLE_ENDIAN);
        Files.write(
                in,
                file.putLong(header.length)
                        .put(header)
                        .putFloat(448)
                        .putFloat(-1)
                        .array());
        quantize(in, out);

        assertThat(header.length % 4).isNotZero();
        assertThat(tensorsOf(out).get("w").bytes()).isEqualTo(bytes(0x7e, 0xb8).get(0));
    }

    @Test
    void scalesAreFoundInAnotherShardAndOfAnyType() throws IOException {
        Files.createDirectory(in);
        new SafetensorsWriter()
                .add("a.weight", StoredType.F8_E4M3, List.of(1L, 3L), bytes(0x38, 0xc0, 0x7e))
                .add("b.weight", StoredType.F8_E5M2, List.of(1L, 2L), bytes(0x3c, 0xfc))
                .write(in.resolve("1.safetensors"));
        new SafetensorsWriter()
                .add("a.weight_scale_inv", StoredType.F8_E8M0, List.of(1L, 2L), bytes(0, 254))
                .add("b.weight_scale", StoredType.BF16, List.of(), bytes(0x40, 0x40))
                .write(in.resolve("2.safetensors"));
        Files.writeString(
                in.resolve(INDEX),
                "{\"weight_map\":{\"a.weight\":\"1.safetensors\",\"b.weight_scale\":\"./2.safetensors\"}}");
        shunt("dequantize", in, out, "--block", "1x2", "--dtype", "fp32").assertSucceeded();

        assertThat(tensorsOf(out))
                .isEqualTo(Map.of(
                        "a.weight",
                                new Fixtures.Contents(
                                        "F32[1, 3]",
                                        floats(0x1p-127f, -0x1p-126f, Float.MAX_VALUE)
                                                .get(0)),
                        "b.weight",
                                new Fixtures.Contents(
                                        "F32[1, 2]",
                                        floats(3, Float.NEGATIVE_INFINITY).get(0))));
    }

    @Test
    void tensorCutIntoPiecesEqualsOneQuantizedWhole() {
        int rows = 130;
        int columns = 70_001;
        ByteBuffer values = ByteBuffer.allocate(2 * rows * columns).order(ByteOrder.LITTLE_ENDIAN);
        Random random = new Random(1);
        IntStream.range(0, rows * columns)
                .forEach(i -> values.putShort(2 * i, (short) (0x3c00 + random.nextInt(64 + i % 997))));
        new SafetensorsWriter()
                .add("w", StoredType.BF16, List.of((long) rows, (long) columns), List.of(values))
                .write(in);
        quantize(in, out);

        Quantizer quantizer = Quantizer.create(Device.cpu(), Recipe.fp8(128, 128), DType.BF16);
        try (Stream stream = Device.cpu().newStream();
                Tensor whole = Device.cpu().allocate(DType.BF16, rows, columns);
                Quantized result = quantizer.allocate(ScaleLayout.ROW_MAJOR, rows, columns)) {
            whole.copyFrom(values, stream);
            quantizer.quantize(whole, result, stream);
            Map.of("w", result.payload(), "w_scale_inv", result.scales()).forEach((name, tensor) -> {
                ByteBuffer expected = ByteBuffer.allocate((int) tensor.bytes());
                tensor.copyTo(expected, stream);
                assertThat(tensorsOf(out).get(name).bytes().mismatch(expected)).isEqualTo(-1);
            });
        }
    }

    private static Fixtures.Outcome quantize(Path from, Path to) {
        return shunt("quantize", from, to, "--recipe", "fp8").assertSucceeded();
    }
}
