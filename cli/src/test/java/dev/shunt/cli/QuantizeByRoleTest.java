package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.json;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tensorsOf;
import static dev.shunt.cli.Fixtures.tinyModel;
import static dev.shunt.cli.TinyFolder.writeJson;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What {@code shunt quantize} converts, and what it says of that in {@code config.json}. */
class QuantizeByRoleTest extends CommandTest {
    @ParameterizedTest
    @CsvSource({
        "qwen3_5, linear_attn.conv1d.weight, 3, linear_attn.conv1d",
        "gpt2, attn.c_attn.weight, 2, attn.c_attn",
        "gemma3, multi_modal_projector.mm_input_projection_weight, 2, multi_modal_projector.mm_input_projection_weight",
        "gpt_oss, mlp.experts.down_proj_bias, 2, mlp.experts",
        "qwen3_moe, mlp.experts.gate_up_proj, 3, mlp.experts",
        "granitemoe, block_sparse_moe.input_linear.weight, 3, block_sparse_moe.experts"
    })
    void whatLoadersCannotTakeInFp8IsSparedAndNamed(String type, String name, int dimensions, String module)
            throws IOException {
        new TinyFolder()
                .add(
                        LAYER + name,
                        LongStream.generate(() -> 2).limit(dimensions).toArray())
                .add(LAYER + "self_attn.q_proj.weight", 2, 2)
                .write(in, "{'model_type': '" + type + "'}");
        quantize().assertSucceeded();

        assertThat(quantized()).containsExactly(LAYER + "self_attn.q_proj.weight");
        assertThat(spared()).containsExactly("lm_head", LAYER + module);
    }

    @Test
    void weightsThatLoadersJoinAreSparedTogetherUnlessTheyAreWholeBlocks() throws IOException {
        new TinyFolder()
                .add(LAYER + "self_attn.q_a_proj.weight", 4, 4)
                .add(LAYER + "self_attn.kv_a_proj_with_mqa.weight", 6, 4)
                .add(LAYER + "self_attn.q_b_proj.weight", 4, 4)
                .write(in, "{'model_type': 'deepseek_v3'}");

        quantize("--block", "4x4").assertSucceeded();
        assertThat(quantized()).containsExactly(LAYER + "self_attn.q_b_proj.weight");
        quantize("--block", "2x2").assertSucceeded();
        assertThat(quantized()).hasSize(3);
    }

    @Test
    void expertsAreExcludedAsOneModuleOrNotAtAll() throws IOException {
        tinyModel(in);
        quantize("--exclude", "experts\\.1\\.").assertRefused("experts.1.", "treat them alike");

        quantize("--exclude", "experts", "--block", "1xall").assertSucceeded();
        assertThat(spared()).contains(LAYER + "mlp.experts").noneMatch(module -> module.contains("_proj"));
        assertThat(json(out.resolve("config.json")).at("/quantization_config/weight_block_size"))
                .hasToString("[1,192]");
    }

    @Test
    void sparedModuleThatStartsAnothersNameIsAnchored() throws IOException {
        new TinyFolder()
                .add(LAYER + "mlp.gate.weight", 2, 2)
                .add(LAYER + "mlp.gate_proj.weight", 2, 2)
                .write(in, "{'model_type': 'novel'}");
        quantize().assertSucceeded();

        assertThat(spared()).contains(LAYER + "mlp.gate$");
    }

    @Test
    void unknownRoleIsRefusedUntilAFlagSettlesIt() throws IOException {
        TinyFolder model = new TinyFolder().add(LAYER + "mix.weight", 2, 2).add(LAYER + "mlp.up_proj.weight", 2, 2);
        model.write(in, "{'text_config': {'model_type': 'novel'}}");
        quantize().assertRefused("'novel'", LAYER + "mix.weight", "--exclude", "--include", "--rules");
        assertThat(out).doesNotExist();

        quantize("--exclude", "mix").assertSucceeded();
        assertThat(quantized()).containsExactly(LAYER + "mlp.up_proj.weight");
        quantize("--include", "mix").assertSucceeded();
        assertThat(quantized()).containsExactly(LAYER + "mix.weight");
        quantize("--rules", rules("{'match': 'mix', 'role': 'linear'}, {'Match': 'up_', 'ROLE': 'Other'}"))
                .assertSucceeded();
        assertThat(quantized()).containsExactly(LAYER + "mix.weight");

        model.write(in, "{}");
        quantize().assertSucceeded();
        assertThat(quantized()).hasSize(2);
    }

    @Test
    void includeDoesNotReachWhatIsNoLinearLayer() throws IOException {
        new TinyFolder()
                .add(LAYER + "linear_attn.conv1d.weight", 2, 1, 2)
                .add(LAYER + "linear_attn.out_proj.weight", 2, 2)
                .write(in, "{'model_type': 'qwen3_5'}");

        assertThat(quantize("--include", "linear_attn").assertSucceeded().err()).contains("conv1d", "--rules");
        assertThat(quantized()).containsExactly(LAYER + "linear_attn.out_proj.weight");
    }

    @Test
    void dryRunListsEachTensorAndWritesNothing() throws IOException {
        String listing = shunt("quantize", tinyModel(in), "--recipe", "fp8", "--dry-run")
                .assertSucceeded()
                .out();

        assertThat(listing)
                .contains(tensorsOf(in).keySet())
                .contains(
                        "q_proj.weight BF16[192, 160]: quantize (a linear", "gate.weight BF16[6, 160]: copy (a router");
        assertThat(quantize("--dry-run").out()).isEqualTo(listing);
        assertThat(out).doesNotExist();
        shunt("quantize", in, "--recipe", "fp8").assertRefused("OUT");
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            quoteCharacter = '"',
            value = {
                "{'role': 'linear'} | needs a",
                "{'match': '(', 'role': 'linear'} | not a regular expression",
                "{'match': 'a'} | says nothing",
                "{'match': 'a', 'role': 'conv'} | one of [linear, embedding, head, router, other]",
                "{'match': 'a', 'role': 'other', 'parts': []} | beside it",
                "{'match': 'a', 'split': 'rows', 'parts': ['k']} | query_heads",
                "{'match': 'a', 'split': 'rows', 'parts': ['equal', 'kv_heads']} | mixes",
                "{'match': 'a', 'fused_into': '$1'} | names a group"
            })
    void badRuleIsRefused(String rule, String cause) throws IOException {
        tinyModel(in);
        quantize("--rules", rules(rule)).assertRefused("rules.json", "rule 1", cause);
    }

    private Path rules(String list) throws IOException {
        return writeJson(directory.resolve("rules.json"), "{'rules': [" + list + "]}");
    }

    private Fixtures.Outcome quantize(Object... flags) {
        return shunt(Stream.concat(Stream.of("quantize", in, out, "--recipe", "fp8"), Stream.of(flags))
                .toArray());
    }

    private List<String> quantized() {
        return tensorsOf(out).entrySet().stream()
                .filter(tensor -> tensor.getValue().description().startsWith("F8_E4M3"))
                .map(Map.Entry::getKey)
                .toList();
    }

    private List<String> spared() throws IOException {
        return json(out.resolve("config.json"))
                .at("/quantization_config/modules_to_not_convert")
                .valueStream()
                .map(JsonNode::asText)
                .toList();
    }
}
