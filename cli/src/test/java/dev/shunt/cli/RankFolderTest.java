package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.bytes;
import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.resource;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tensorsOf;
import static dev.shunt.cli.TinyFolder.rank;
import static dev.shunt.cli.TinyFolder.serve;
import static dev.shunt.cli.TinyFolder.valuesOf;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A folder of rank files as the input of {@code shunt reshard}. */
class RankFolderTest extends CommandTest {
    /** Phi-3's fused heads on two ranks, an FP8 weight with blocks of 2x2, and a rule for a tensor of its own. */
    @Test
    void sampleOfFormat1Opens() throws IOException {
        Path sample = resource("rank-format-1");
        merge(sample, out).assertSucceeded();

        Map<String, Fixtures.Contents> expected = tensorsOf(sampleModel());
        assertThat(tensorsOf(rank(out, 0))).isEqualTo(expected);
        serve(sample, in.resolveSibling("four"), 4, "'tp_size': 4").assertSucceeded();
        assertThat(valuesOf(rank(in.resolveSibling("four"), 2), LAYER + "qkv_proj.weight"))
                .containsExactly(2, 5, 7);
        assertThat(valuesOf(rank(in.resolveSibling("four"), 2), LAYER + "mix")).containsExactly(2);
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            quoteCharacter = '"',
            value = {"4 | 'tp_size': 4", "6 | 'ep_size': 3, 'pp_size': 2", "4 | 'tp_size': 2, 'ep_size': 2"})
    void splittingAgainGivesWhatSplittingTheModelDoes(int ranks, String sizes) throws IOException {
        Path direct = directory.resolve("direct");
        Path again = directory.resolve("again");
        shunt("quantize", resource("qwen3-moe-tiny"), in, "--recipe", "fp8", "--block", "4x4")
                .assertSucceeded();
        serve(in, out, ranks, sizes).assertSucceeded();
        serve(in, direct, 2, "'tp_size': 2").assertSucceeded();
        serve(out, again, 2, "'tp_size': 2").assertSucceeded();

        IntStream.range(0, 2).forEach(rank -> assertThat(rank(again, rank)).hasSameBinaryContentAs(rank(direct, rank)));
    }

    @Test
    void unevenEmptyScalarAndPackedPartsMerge() {
        new SafetensorsWriter()
                .note("format", "pt")
                .add("a", StoredType.U8, List.of(2L, 5L), bytes(0, 1, 2, 3, 4, 5, 6, 7, 8, 9))
                .add("packed", StoredType.F4, List.of(2L, 4L), bytes(1, 2, 3, 4))
                .add("scalar", StoredType.F32, List.of(), floats(7))
                .add("empty", StoredType.F32, List.of(0L, 3L), List.of())
                .write(in);
        Path ranks = directory.resolve("ranks");
        shunt("reshard", in, ranks, "--src-mesh=1", "--src-placement=R", "--dst-mesh=3x4", "--dst-placement=S0,S1")
                .assertSucceeded();
        merge(ranks, out).assertSucceeded();

        assertThat(tensorsOf(rank(out, 0))).isEqualTo(tensorsOf(in));
    }

    @Test
    void scalesMadeOnTheWayMergeOnlyIfTheirBlocksLineUp() throws IOException {
        Path model = resource("qwen3-moe-tiny");
        Path direct = directory.resolve("direct");
        serve(model, in, 2, "'tp_size': 2", "--recipe", "fp8", "--block", "8x8").assertSucceeded();
        serve(model, direct, 1, "'tp_size': 1", "--recipe", "fp8", "--block", "8x8")
                .assertSucceeded();
        merge(in, out).assertSucceeded();
        assertThat(tensorsOf(rank(out, 0))).isEqualTo(tensorsOf(rank(direct, 0)));

        serve(model, in, 2, "'tp_size': 2", "--recipe", "fp8").assertSucceeded();
        merge(in, out).assertRefused("_scale_inv", "dequantize each file");
        for (int rank = 0; rank < 2; rank++) {
            shunt("dequantize", rank(in, rank), rank(direct, rank)).assertSucceeded();
        }
        merge(direct, out).assertSucceeded();
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "\"shunt.format\":\"1\" | \"shunt.format\":\"2\" | format 2",
                "\"shunt.format\" | \"other.format\" | is not rank 1",
                "\"shunt.rank\":\"1\" | \"shunt.rank\":\"0\" | is not rank 1",
                "\"shunt.ranks\":\"2\" | \"shunt.ranks\":\"x\" | shunt.ranks",
                "[[[2,4]]] | [[[1,3]]] | do not make up",
                "[[[2,4]]] | [[[0,2]]] | do not make up",
                "[[[2,4]]] | [[[2,3]]] | is said to be",
                "[[[2,4]]] | [[[4,6]]] | damaged"
            })
    void damagedMetadataIsRefused(String text, String replacement, String cause) throws IOException {
        copySample();
        String bytes = Files.readString(rank(in, 1), StandardCharsets.ISO_8859_1);
        assertThat(bytes).contains(text);
        Files.writeString(rank(in, 1), bytes.replace(text, replacement), StandardCharsets.ISO_8859_1);

        merge(in, out).assertRefused(cause);
        assertThat(out).doesNotExist();
    }

    @Test
    void blocksThatWereOnlyGuessedAreNotRecorded() throws IOException {
        serve(sampleModel(), out, 1, "'tp_size': 1").assertSucceeded();

        shunt("dequantize", rank(out, 0), directory.resolve("restored")).assertRefused("--block");
    }

    @Test
    void missingFileAndWritingOverTheInputAreRefused() throws IOException {
        copySample();
        merge(in, in).assertRefused("it is the input");
        Files.delete(rank(in, 0));
        merge(in, out).assertRefused("rank-0.safetensors is missing");
    }

    @Test
    void folderWithNoMetadataIsPlainSafetensors() throws IOException {
        Files.createDirectory(in);
        for (int rank = 0; rank < 2; rank++) {
            new SafetensorsWriter()
                    .add("w" + rank, StoredType.F32, List.of(1L), floats(rank))
                    .write(rank(in, rank));
        }
        serve(in, out, 1, "'tp_size': 1").assertSucceeded();

        assertThat(tensorsOf(rank(out, 0))).isEqualTo(tensorsOf(in)).hasSize(2);
    }

    private Path sampleModel() throws IOException {
        return new TinyFolder()
                .add(LAYER + "qkv_proj.weight", 8, 1)
                .add(LAYER + "mix", 4)
                .addBytes(LAYER + "down_proj.weight", StoredType.F8_E4M3, 2, 8)
                .add(LAYER + "down_proj.weight_scale_inv", 1, 4)
                .write(in, "{}");
    }

    private void copySample() throws IOException {
        Files.createDirectory(in);
        for (int rank = 0; rank < 2; rank++) {
            Files.copy(rank(resource("rank-format-1"), rank), rank(in, rank));
        }
    }

    private static Fixtures.Outcome merge(Path from, Path to) {
        return shunt("reshard", from, to, "--dst-mesh", "1", "--dst-placement", "R");
    }
}
