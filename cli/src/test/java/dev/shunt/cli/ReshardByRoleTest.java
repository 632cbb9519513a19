package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.tensorsOf;
import static dev.shunt.cli.TinyFolder.rank;
import static dev.shunt.cli.TinyFolder.serve;
import static dev.shunt.cli.TinyFolder.valuesOf;
import static dev.shunt.cli.TinyFolder.writeJson;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What each of four ranks gets from {@code shunt reshard --system-config}, with 4 query heads and 2 KV heads. */
class ReshardByRoleTest extends CommandTest {
    @ParameterizedTest
    @CsvSource({
        "llama, self_attn.q_proj.weight, 8 1, 4 5",
        ", self_attn.k_proj.weight, 4 1, 2 3",
        "qwen2, self_attn.v_proj.weight, 4 1, 2 3",
        "novel, self_attn.o_proj.weight, 2 4, 2 6",
        "phi3, self_attn.qkv_proj.weight, 16 1, 4 5 10 11 14 15",
        ", self_attn.qkv_proj.weight, 4 1, 0 1 2 3",
        "phi3, mlp.gate_up_proj.weight, 8 1, 2 6",
        "mixtral, block_sparse_moe.experts.w1.weight, 2 4 1, 2 6",
        "mixtral, block_sparse_moe.experts.w2.weight, 1 2 4, 2 6",
        "qwen3_5_moe, mlp.experts.gate_up_proj, 2 8 1, 2 6 10 14",
        "granitemoe, block_sparse_moe.input_linear.weight, 1 8 1, 2 6",
        "gpt_oss, mlp.experts.gate_up_proj, 1 1 8, 4 5",
        "gpt_oss, mlp.experts.gate_up_proj_blocks, 1 8 1 1, 4 5",
        "gpt_oss, self_attn.sinks, 4, 2",
        "deepseek_v3, self_attn.q_a_proj.weight, 4 1, 0 1 2 3",
        "deepseek_v3, self_attn.kv_a_proj_with_mqa.weight, 4 1, 0 1 2 3"
    })
    void thirdRankGetsItsShareOfEachPart(String type, String name, String shape, String expected) throws IOException {
        new TinyFolder()
                .add(
                        LAYER + name,
                        Stream.of(shape.split(" ")).mapToLong(Long::parseLong).toArray())
                .write(in, config(type));
        serve(in, out, 4, "'tp_size': 4").assertSucceeded();

        assertThat(valuesOf(rank(out, 2), LAYER + name)).map(String::valueOf).containsExactly(expected.split(" "));
    }

    @Test
    void biasesAndScalesForEachChannelFollowTheOutputs() throws IOException {
        TinyFolder model = new TinyFolder();
        for (String module : List.of("k_proj", "o_proj")) {
            model.addBytes(LAYER + module + ".weight", StoredType.F8_E4M3, 4, 4).add(LAYER + module + ".bias", 4);
        }
        model.add(LAYER + "k_proj.weight_scale", 4).add(LAYER + "o_proj.weight_scale", 4, 1);
        serve(model.write(in, config(null)), out, 4, "'tp_size': 4").assertSucceeded();

        for (String suffix : List.of(".bias", ".weight_scale")) {
            assertThat(valuesOf(rank(out, 3), LAYER + "k_proj" + suffix)).containsExactly(2, 3);
            assertThat(valuesOf(rank(out, 3), LAYER + "o_proj" + suffix)).containsExactly(0, 1, 2, 3);
        }
    }

    @Test
    void singleFileIsSplitEvenlyByItsWeightsNamesAlone() throws IOException {
        new TinyFolder().add("k_proj.weight", 4, 1).add("k_proj.bias", 4).write(in, config("llama"));
        serve(in.resolve("model.safetensors"), out, 4, "'tp_size': 4").assertSucceeded();

        assertThat(valuesOf(rank(out, 3), "k_proj.weight")).containsExactly(3);
        assertThat(valuesOf(rank(out, 3), "k_proj.bias")).hasSize(4);
    }

    @Test
    void headsThatRanksCannotShareAreRefused() throws IOException {
        new TinyFolder().add(LAYER + "q_proj.weight", 24, 1).write(in, config("llama"));

        serve(in, out, 3, "'tp_size': 3").assertRefused("q_proj.weight", "4 of num_attention_heads", "tp_size");
        serve(in, out, 8, "'tp_size': 8").assertRefused("8 ranks cannot share");
        assertThat(out).doesNotExist();
    }

    @Test
    void kvHeadsThatAreLeftOutComeFromTheTypeOrMustFitTheQueryHeads() throws IOException {
        TinyFolder model = new TinyFolder().add(LAYER + "k_proj.weight", 8, 1);
        model.write(in, "{'model_type': 'gemma3', 'text_config': {'model_type': 'gemma3_text'}}");
        serve(in, out, 8, "'tp_size': 8").assertSucceeded();
        assertThat(valuesOf(rank(out, 7), LAYER + "k_proj.weight")).containsExactly(6, 7);

        model.write(in, "{'model_type': 'novel', 'num_attention_heads': 8, 'hidden_size': 16}");
        serve(in, out, 8, "'tp_size': 8").assertRefused("k_proj.weight", "num_key_value_heads");
    }

    @Test
    void tiedEmbeddingsAreOnTheLastStageTooAndAnImageEncoderOnTheFirst() throws IOException {
        String vision = "vision_tower.layers.9.q_proj.weight";
        TinyFolder model =
                new TinyFolder().add("model.embed_tokens.weight", 4, 1).add(vision, 4, 1);
        IntStream.range(0, 3).forEach(layer -> model.add("model.layers." + layer + ".input_layernorm.weight", 1));
        serve(model.write(in, config("gemma3")), out, 6, "'tp_size': 2, 'pp_size': 3")
                .assertSucceeded();

        assertThat(valuesOf(rank(out, 1), vision)).hasSize(4);
        assertThat(tensorsOf(rank(out, 3))).containsOnlyKeys("model.layers.1.input_layernorm.weight");
        assertThat(valuesOf(rank(out, 1), "model.embed_tokens.weight")).containsExactly(2, 3);
        assertThat(valuesOf(rank(out, 5), "model.embed_tokens.weight")).containsExactly(2, 3);

        model.add("lm_head.weight", 4, 1).write(in, config("gemma3"));
        serve(in, out, 6, "'tp_size': 2, 'pp_size': 3").assertSucceeded();
        assertThat(tensorsOf(rank(out, 5)))
                .containsKey("lm_head.weight")
                .doesNotContainKey("model.embed_tokens.weight");
    }

    @Test
    void unknownRoleIsRefusedWhereItMattersUntilARuleGivesIt() throws IOException {
        new TinyFolder()
                .add(LAYER + "mix.weight", 6, 1)
                .add(LAYER + "mix.bias", 6)
                .write(in, config("novel"));
        serve(in, out, 2, "'tp_size': 2").assertRefused(LAYER + "mix.weight", "--rules");
        serve(in, out, 2, "'pp_size': 2").assertSucceeded();
        serve(in, out, 2, "'pp_size': 2", "--recipe", "fp8").assertRefused(LAYER + "mix.weight", "--rules");

        Path rules = writeJson(
                directory.resolve("rules.json"),
                "{'rules': [{'match': 'mix.weight', 'split': 'rows', 'parts': [{'heads': 2}, 'query_heads']}]}");
        serve(in, out, 2, "'tp_size': 2", "--rules", rules).assertSucceeded();
        assertThat(valuesOf(rank(out, 1), LAYER + "mix.bias")).containsExactly(1, 4, 5);

        Path again = directory.resolve("again");
        serve(out, again, 2, "'tp_size': 2").assertSucceeded();
        assertThat(rank(again, 1)).hasSameBinaryContentAs(rank(out, 1));
    }

    @Test
    void dryRunWarnsOfAMisspeltKeyAndWritesNothing() throws IOException {
        new TinyFolder().add(LAYER + "qkv_proj.weight", 8, 1).write(in, config("phi3"));
        Fixtures.Outcome outcome = serve(in, out, 2, "'tp_size': 2, 'tp_sise': 1, 'dp_size': 1", "--dry-run")
                .assertSucceeded();

        assertThat(outcome.err().lines()).singleElement().asString().contains("'tp_sise'");
        assertThat(outcome.out())
                .contains("qkv_proj.weight F32[8, 1]: split dimension 0 over 2 ranks, in 3 fused parts");
        assertThat(out).doesNotExist();
    }

    private static String config(String type) {
        return "{" + (type == null ? "" : "'model_type': '" + type + "', ")
                + "'text_config': {'num_attention_heads': 4, 'num_key_value_heads': 2, 'intermediate_size': 4}}";
    }
}
