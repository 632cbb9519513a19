package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.bytes;
import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.resource;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tensorsOf;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** {@code shunt reshard}, against slicing whole tensors. */
class ReshardTest {
    private static final Path MODEL = resource("qwen3-moe-tiny");
    private static final int TP = 4;
    private static final int KV_HEADS = 2;
    private static final String SYSTEM = """
            {"_comment": "two stages of three expert ranks, to four tensor ranks",
             "train": {"num_gpus": 6, "pp_size": 2, "ep_size": 3, "dp_size": 1},
             "generation": {"num_gpus": 4, "tp_size": 4}}
            """;

    @TempDir
    Path directory;

    private Path system;
    private Path out;

    private record Array(String type, long[] shape, ByteBuffer bytes) {
        static Array of(Fixtures.Contents contents) {
            String[] words = contents.description().split("[\\[\\], ]+");
            return new Array(
                    words[0],
                    Arrays.stream(words).skip(1).mapToLong(Long::parseLong).toArray(),
                    contents.bytes());
        }

        Fixtures.Contents contents() {
            return new Fixtures.Contents(type + Arrays.toString(shape), bytes);
        }

        Array piece(int dimension, int index, int parts) {
            if (dimension < 0 || dimension >= shape.length) {
                return this;
            }
            int length = (int) shape[dimension];
            int each = (length + parts - 1) / parts;
            int outer = (int) Arrays.stream(shape, 0, dimension).reduce(1, Math::multiplyExact);
            int inner = bytes.limit() / outer / length;
            int first = Math.min(length, index * each);
            long[] smaller = shape.clone();
            smaller[dimension] = Math.min(each, length - first);
            ByteBuffer piece = ByteBuffer.allocate((int) (outer * smaller[dimension] * inner));
            for (int row = 0; row < outer; row++) {
                piece.put(bytes.slice((row * length + first) * inner, (int) smaller[dimension] * inner));
            }
            return new Array(type, smaller, piece.flip());
        }
    }

    @BeforeEach
    void writeSystem() throws IOException {
        system = Files.writeString(directory.resolve("system.json"), SYSTEM);
        out = directory.resolve("out");
    }

    @Test
    void pipelineAndExpertParallelBecomeTensorParallel() {
        shunt("reshard", MODEL, out, "--system-config", system).assertSucceeded();

        assertThat(out.toFile().list()).hasSize(TP);
        IntStream.range(0, TP)
                .forEach(rank -> assertThat(tensorsOf(fileOf(out, rank))).isEqualTo(expectedOn(rank)));
    }

    @Test
    void fp8OnTheWireGivesWhatQuantizingEachRanksFileDoes() {
        Path plain = directory.resolve("plain");
        Path restored = directory.resolve("restored");
        shunt("reshard", MODEL, plain, "--system-config", system).assertSucceeded();
        shunt("reshard", MODEL, out, "--system-config", system, "--recipe", "fp8")
                .assertSucceeded();
        shunt("reshard", MODEL, restored, "--system-config", system, "--recipe", "fp8", "--dequantize")
                .assertSucceeded();

        Path expected = directory.resolve("expected");
        Path back = directory.resolve("back");
        for (int rank = 0; rank < TP; rank++) {
            shunt("quantize", fileOf(plain, rank), expected, "--recipe", "fp8", "--exclude", "embed|lm_head|gate\\.")
                    .assertSucceeded();
            shunt("dequantize", expected, back, "--block", "128x128").assertSucceeded();
            assertThat(fileOf(out, rank)).hasSameBinaryContentAs(expected);
            assertThat(fileOf(restored, rank)).hasSameBinaryContentAs(back);
        }
    }

    @Test
    void fp8WeightsMoveWithTheirScalesUnlessAShardCutsABlock() {
        Path fp8 = directory.resolve("fp8");
        shunt("quantize", MODEL, fp8, "--recipe", "fp8", "--block", "8x16").assertSucceeded();
        reshard(fp8, "--src-mesh 2 --src-placement S0 --dst-mesh 2 --dst-placement S1")
                .assertRefused("the target on rank", "boundary at 24 of dimension 1", "block of 16");
        assertThat(out).doesNotExist();

        reshard(fp8, "--src-mesh 2 --src-placement R --dst-mesh 2 --dst-placement S0")
                .assertSucceeded();
        assertThat(tensorsOf(fileOf(out, 1)))
                .containsOnlyKeys(tensorsOf(fp8).keySet())
                .allSatisfy((name, tensor) -> assertThat(tensor)
                        .isEqualTo(Array.of(tensorsOf(fp8).get(name))
                                .piece(0, 1, 2)
                                .contents()));
    }

    @ParameterizedTest
    @ValueSource(strings = {"weight_scale_inv", "weight_scale", "scale"})
    void scalesAreCutWithTheirWeightUnderAnyNameAndNeverQuantized(String name) {
        Path in = writeQuantized("q_proj." + name, List.of(4L, 1L), floats(1, 2, 3, 4));
        shunt("reshard", in, out, "--system-config", system, "--recipe", "fp8").assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 2)))
                .isEqualTo(Map.of(
                        "q_proj.weight",
                        new Fixtures.Contents("F8_E4M3[1, 2]", bytes(4, 5).get(0)),
                        "q_proj." + name,
                        new Fixtures.Contents("F32[1, 1]", floats(3).get(0))));
    }

    @Test
    void oneScaleForAWholeWeightReachesEveryRank() {
        Path in = writeQuantized("q_proj.weight_scale", List.of(1L), floats(7));
        shunt("reshard", in, out, "--system-config", system).assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 3)))
                .containsEntry("q_proj.weight_scale", tensorsOf(in).get("q_proj.weight_scale"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"weight_scale_inv", "weight_scale", "scale"})
    void oneScaleForAWholeWeightIsNotSplitByAnExplicitPlacement(String name) {
        Path in = writeQuantized("q_proj." + name, List.of(1L), floats(7));
        reshard(in, "--src-mesh 2 --src-placement S0 --dst-mesh 4 --dst-placement S0")
                .assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 3)))
                .isEqualTo(Map.of(
                        "q_proj.weight",
                        new Fixtures.Contents("F8_E4M3[1, 2]", bytes(6, 7).get(0)),
                        "q_proj." + name,
                        new Fixtures.Contents("F32[1]", floats(7).get(0))));
    }

    @Test
    void oneScaleForEachMatrixGoesWhereverAPartOfItDoesAndIsNeverQuantized() {
        Path in = writeStackedExperts(List.of(2L, 1L), floats(5, 7));
        reshard(in, "--src-mesh 1 --src-placement R --dst-mesh 2x2 --dst-placement S0,S1 --recipe fp8")
                .assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 3)))
                .isEqualTo(Map.of(
                        "experts.w",
                        new Fixtures.Contents("F8_E4M3[1, 1, 2]", bytes(6, 7).get(0)),
                        "experts.w_scale",
                        new Fixtures.Contents("F32[1, 1]", floats(7).get(0))));
    }

    @Test
    void oneScaleForAllExpertsReachesEveryExpertRank() throws IOException {
        Path in = writeStackedExperts(List.of(1L), floats(7));
        Files.writeString(system, """
                {"train": {"num_gpus": 1}, "generation": {"num_gpus": 2, "ep_size": 2}}
                """);
        shunt("reshard", in, out, "--system-config", system).assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 1)))
                .containsEntry("experts.w_scale", tensorsOf(in).get("experts.w_scale"));
    }

    @Test
    void anyOtherTensorOfOneElementIsSplitAsItsPlacementSays() {
        Path in = directory.resolve("in.safetensors");
        new SafetensorsWriter()
                .add("bias", StoredType.F32, List.of(1L), floats(7))
                .write(in);
        reshard(in, "--src-mesh 1 --src-placement R --dst-mesh 2 --dst-placement S0")
                .assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 0))).isEqualTo(tensorsOf(in));
        assertThat(tensorsOf(fileOf(out, 1)))
                .isEqualTo(Map.of("bias", new Fixtures.Contents("F32[0]", ByteBuffer.allocate(0))));
    }

    @Test
    void scalesThatCannotBeCutWithTheirWeightAreRefused() {
        Path in = writeQuantized("q_proj.weight_scale", List.of(3L), floats(1, 2, 3));
        shunt("reshard", in, out, "--system-config", system).assertRefused("'q_proj.weight'", "fits no blocks");
        assertThat(out).doesNotExist();
    }

    /** The type decides whether the weight or its scales come first in the file. */
    @ParameterizedTest
    @EnumSource(names = {"U8", "F8_E8M0"})
    void scalesOfScalesAreRefusedRatherThanLost(StoredType type) {
        Path in = directory.resolve("in.safetensors");
        new SafetensorsWriter()
                .add("w", StoredType.F8_E4M3, List.of(1L, 1L), bytes(1))
                .add("w_scale", type, List.of(1L, 1L), bytes(2))
                .add("w_scale_scale", StoredType.F32, List.of(1L, 1L), floats(3))
                .write(in);
        shunt("reshard", in, out, "--system-config", system).assertRefused("'w_scale'", "scales themselves");
    }

    @Test
    void expertsVectorsAreNotQuantizedOnceStacked() {
        Path in = directory.resolve("in.safetensors");
        new SafetensorsWriter()
                .add("experts.0.up_proj.bias", StoredType.F32, List.of(2L), floats(1, 2))
                .add("experts.1.up_proj.bias", StoredType.F32, List.of(2L), floats(3, 4))
                .write(in);
        shunt("reshard", in, out, "--system-config", system, "--recipe", "fp8").assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 1)))
                .isEqualTo(Map.of(
                        "experts.up_proj.bias",
                        new Fixtures.Contents("F32[2, 2]", floats(1, 2, 3, 4).get(0))));
    }

    @Test
    void explicitPlacementsReplicateWhatLacksTheDimensionAndReplaceOlderRanks() throws IOException {
        Files.writeString(fileOf(Files.createDirectory(out), 2), "old");
        shunt(
                        "reshard",
                        MODEL,
                        out,
                        "--src-mesh",
                        "2x2",
                        "--src-placement",
                        "S0, s1",
                        "--dst-mesh",
                        "3",
                        "--dst-placement",
                        "S1")
                .assertSucceeded();

        assertThat(out.toFile().list()).hasSize(3);
        for (int rank = 0; rank < 3; rank++) {
            Map<String, Fixtures.Contents> expected = tensorsOf(MODEL);
            int index = rank;
            expected.replaceAll(
                    (name, tensor) -> Array.of(tensor).piece(1, index, 3).contents());
            assertThat(tensorsOf(fileOf(out, rank))).isEqualTo(expected);
        }
    }

    @Test
    void fileOfAHigherRankIsRefusedAndKept() throws IOException {
        Files.writeString(fileOf(Files.createDirectory(out), TP), "theirs");

        shunt("reshard", MODEL, out, "--system-config", system).assertRefused("rank-" + TP, "would be loaded");
        assertThat(out.toFile().list()).hasSize(1);
        assertThat(fileOf(out, TP)).hasContent("theirs");
    }

    @Test
    void systemFileIsReadHoweverItWasTyped() throws IOException {
        Files.writeString(
                system,
                "\uFEFF"
                        + SYSTEM.replace("\n", "\r\n")
                                .replace("\"tp_size\": 4", "\"TP_Size\": \"4\"")
                                .replace("6", "6.0"));
        shunt("reshard", MODEL, out, "--system-config", system).assertSucceeded();

        assertThat(tensorsOf(fileOf(out, 3))).isEqualTo(expectedOn(3));
    }

    @ParameterizedTest
    @CsvSource({
        "generation, serving, needs \"generation\"",
        "3, 4, multiple of pp_size",
        "2, 2.5, train.pp_size",
        "6, 1024, multiple of"
    })
    void badSystemFileIsRefused(String text, String replacement, String cause) throws IOException {
        Fixtures.replace(system, text, replacement);
        shunt("reshard", MODEL, out, "--system-config", system).assertRefused("system.json", cause);
        assertThat(out).doesNotExist();
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "--src-mesh 2 | all four",
                "--src-mesh 2x --src-placement R --dst-mesh 1 --dst-placement R | --src-mesh needs lengths",
                "--src-mesh 2x2 --src-placement R --dst-mesh 1 --dst-placement R | needs 2 placements",
                "--src-mesh 2 --src-placement R --dst-mesh 0 --dst-placement R | no empty axis",
                "--src-mesh 2 --src-placement R --dst-mesh 1 --dst-placement T1 | R or S<dimension>",
                "--src-mesh 1 --src-placement R --dst-mesh 1 --dst-placement R --dequantize | name a recipe"
            })
    void badFlagsAreRefused(String flags, String cause) {
        reshard(MODEL, flags).assertRefused(cause);
    }

    private Fixtures.Outcome reshard(Path in, String flags) {
        List<Object> words = new ArrayList<>(List.of("reshard", in, out));
        words.addAll(List.of(flags.split(" ")));
        return shunt(words.toArray());
    }

    private static Map<String, Fixtures.Contents> expectedOn(int rank) {
        Map<String, List<Array>> pieces = new TreeMap<>();
        tensorsOf(MODEL).forEach((name, tensor) -> {
            int parts = name.matches(".*[kv]_proj.*") ? KV_HEADS : TP;
            int dimension = name.matches(".*(o_proj|down_proj).*")
                    ? 1
                    : name.matches(".*(_proj|embed_tokens|lm_head).*") ? 0 : -1;
            pieces.computeIfAbsent(name.replaceAll("experts\\.\\d\\.", "experts."), unused -> new ArrayList<>())
                    .add(Array.of(tensor).piece(dimension, rank * parts / TP, parts));
        });
        Map<String, Fixtures.Contents> expected = new TreeMap<>();
        pieces.forEach((name, experts) -> {
            Array first = experts.get(0);
            ByteBuffer bytes = ByteBuffer.allocate(experts.size() * first.bytes.limit());
            experts.forEach(expert -> bytes.put(expert.bytes.duplicate()));
            long[] shape =
                    experts.size() == 1 ? first.shape : new long[] {experts.size(), first.shape[0], first.shape[1]};
            expected.put(name, new Array(first.type, shape, bytes.flip()).contents());
        });
        return expected;
    }

    private Path writeQuantized(String scalesName, List<Long> scalesShape, List<ByteBuffer> scales) {
        Path in = directory.resolve("in.safetensors");
        new SafetensorsWriter()
                .add("q_proj.weight", StoredType.F8_E4M3, List.of(4L, 2L), bytes(0, 1, 2, 3, 4, 5, 6, 7))
                .add(scalesName, StoredType.F32, scalesShape, scales)
                .write(in);
        return in;
    }

    private Path writeStackedExperts(List<Long> scalesShape, List<ByteBuffer> scales) {
        Path in = directory.resolve("in.safetensors");
        new SafetensorsWriter()
                .add("experts.w", StoredType.F8_E4M3, List.of(2L, 2L, 2L), bytes(0, 1, 2, 3, 4, 5, 6, 7))
                .add("experts.w_scale", StoredType.F32, scalesShape, scales)
                .write(in);
        return in;
    }

    private static Path fileOf(Path folder, int rank) {
        return folder.resolve("rank-" + rank + ".safetensors");
    }
}
