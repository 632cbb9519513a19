package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.json;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.TinyFolder.valuesOf;
import static dev.shunt.cli.TinyFolder.writeJson;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** How {@code shunt dequantize} finds blocks, and what it leaves of the descriptions of a quantization. */
class DequantizeTest extends CommandTest {
    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            quoteCharacter = '"',
            value = {
                "4 | {} | 0 0 1 1 2 2 3 3",
                "4 1 | {'weight_block_size': [128, 128]} | 0 0 1 1 2 2 3 3",
                "1 2 | {} | 0 1 0 1 0 1 0 1",
                "2 1 | {'weight_block_size': [3, 2]} | 0 0 0 0 0 0 1 1",
                "2 1 | {'config_groups': {'a': {'weights': {'block_structure': [2, 2]}}}} | 0 0 0 0 1 1 1 1",
                "2 1 | {'config_groups': {'a': {'weights': {'block_structure': '3x2'}}}} | 0 0 0 0 0 0 1 1"
            })
    void blocksComeFromANestedConfigurationOrTheShape(String shape, String settings, String expected)
            throws IOException {
        weightWithScales(Stream.of(shape.split(" ")).mapToLong(Long::parseLong).toArray())
                .write(in, "{'text_config': {'a': 1, 'quantization_config': " + settings + "}}");
        writeJson(in.resolve("hf_quant_config.json"), "{}");
        dequantize().assertSucceeded();

        assertThat(valuesOf(out, LAYER + "up_proj.weight")).map(String::valueOf).containsExactly(expected.split(" "));
        assertThat(json(out.resolve("config.json"))).hasToString("{\"text_config\":{\"a\":1}}");
        assertThat(out.toFile().list()).containsOnly("config.json", "model.safetensors");
    }

    @Test
    void shapeThatFitsSeveralBlocksIsRefused() throws IOException {
        weightWithScales(2, 1).write(in, "{}");
        dequantize().assertRefused("up_proj.weight", "--block");
    }

    @Test
    void oneScaleServesAStackOfSeveralPieces() {
        ByteBuffer ones = ByteBuffer.allocate(2 * 1100 * 1000);
        Arrays.fill(ones.array(), (byte) 0x38);
        new SafetensorsWriter()
                .add("w", StoredType.F8_E4M3, List.of(2L, 1100L, 1000L), List.of(ones))
                .add("w_scale", StoredType.F32, List.of(), floats(3))
                .write(in);
        dequantize().assertSucceeded();

        assertThat(Set.copyOf(valuesOf(out, "w"))).containsExactly(3);
    }

    @Test
    void descriptionsStayTrueWhileWeightsArePacked() throws IOException {
        weightWithScales(4)
                .addBytes(LAYER + "down_proj.weight", StoredType.U8, 4, 8)
                .addBytes(LAYER + "down_proj.weight_scale", StoredType.F8_E4M3, 4, 1)
                .write(in, "{'quantization_config': {'quant_method': 'modelopt', 'ignore': ['lm_head']}}");
        writeJson(in.resolve("hf_quant_config.json"), "{'quantization': {'quant_algo': 'MIXED_PRECISION'}}");

        assertThat(dequantize().assertSucceeded().err()).contains("down_proj.weight", "stay packed");
        assertThat(json(out.resolve("config.json")).at("/quantization_config/ignore"))
                .hasToString("[\"lm_head\",\"" + LAYER + "up_proj\"]");
        assertThat(json(out.resolve("hf_quant_config.json")).at("/quantization/exclude_modules"))
                .hasToString("[\"" + LAYER + "up_proj\"]");
    }

    @Test
    void descriptionLeftInTheOutputIsRefused() throws IOException {
        weightWithScales(4).write(in, "{}");
        writeJson(Files.createDirectory(out).resolve("hf_quant_config.json"), "{}");

        dequantize().assertRefused("hf_quant_config.json");
    }

    @Test
    void dryRunSaysWhereTheBlocksAreFrom() throws IOException {
        weightWithScales(4).write(in, "{}");

        assertThat(shunt("dequantize", in, "--dry-run").assertSucceeded().out())
                .contains("up_proj.weight F8_E4M3[4, 2]: dequantize", "weight_scale", "the shape of its scales");
    }

    private static TinyFolder weightWithScales(long... shape) {
        return new TinyFolder()
                .addBytes(LAYER + "up_proj.weight", StoredType.F8_E4M3, 4, 2)
                .add(LAYER + "up_proj.weight_scale", shape);
    }

    private Fixtures.Outcome dequantize() {
        return shunt("dequantize", in, out, "--dtype", "fp32");
    }
}
