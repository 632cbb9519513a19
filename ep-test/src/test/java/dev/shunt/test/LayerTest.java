package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.test.reference.Element;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LayerTest {
    private static final Path LAYER = Path.of("src/test/resources/moe/qwen3.safetensors");
    private static final Path EXPECTED = Path.of("src/test/resources/moe/qwen3.expected.safetensors");
    private static final int HIDDEN = 256;

    @TempDir
    Path directory;

    @ParameterizedTest
    @ValueSource(
            strings = {
                "--ranks 8 -L em",
                "--ranks 8 -L rm",
                "--ranks 1",
                "--ranks 5 -L rm --expert-id-kind global --zcopy",
                "--ranks 7 -s both",
                "--ranks 4 --zcopy",
                "--ranks 3 -L rm --workspace",
                "--ranks 8 --workspace",
                "--ranks 8 --masking",
                "--ranks 8 -a ht -L em -q --expert-major-alignment 16",
                "--ranks 8 -a ht -L fl",
                "--ranks 5 -a ht --weights-in-combine --zcopy -s both --user-handle-mem",
                "--ranks 6 --ranks-per-node 2 -a ht -L fl --expert-id-kind global --chunk-tokens 3"
            })
    void everyRowIsWithinOnePercentOfTransformers(String flags) {
        assertMatches(run(LAYER, flags));
    }

    @Test
    void tokensPerRankSetsTheRanks() {
        Path uneven = variant("tokens_per_rank", StoredType.I64, List.of(3L), longs(90, 0, 6));

        Outcome outcome = run(uneven, "-L rm");
        assertThat(outcome.out()).contains("3 ranks, 90 tokens");
        assertMatches(outcome);
        run(uneven, "--ranks 4").assertRefused("for 3 ranks");
    }

    @Test
    void inconsistentLayerIsRefusedAndWritesNothing() {
        long[] ids = new long[96 * 8];
        ids[43] = 32;

        run(variant("topk_idx", StoredType.I64, List.of(96L, 8L), longs(ids)), "-L em")
                .assertRefused("token 5 has expert id 32");
        run(variant("topk_idx", StoredType.I64, List.of(2L, 1L), longs(0, 0)), "-L em")
                .assertRefused("[B, K] = [96, any]");
        run(variant("tokens_per_rank", StoredType.I64, List.of(2L), longs(1, 2)), "-L em")
                .assertRefused("add up to the 96");
        run(EXPECTED, "-L em").assertRefused("no tensor 'tokens'");
        assertThat(output()).doesNotExist();
    }

    @Test
    void inputIsNeverOverwritten() throws IOException {
        Files.copy(LAYER, output());

        run(output(), "-L em").assertRefused("it is the input");
        assertThat(output()).hasSameBinaryContentAs(LAYER);
    }

    private Path output() {
        return directory.resolve("out.safetensors");
    }

    private Outcome run(Path layer, String flags) {
        List<String> arguments = new ArrayList<>(List.of(flags.split(" ")));
        arguments.addAll(List.of("--device", "cpu", "--layer", layer.toString(), "--output", output().toString()));
        return Outcome.of(arguments.toArray(String[]::new));
    }

    private void assertMatches(Outcome outcome) {
        assertThat(outcome.status()).as(outcome.err()).isZero();
        float[] got = read(output(), Element.BF16);
        float[] wanted = read(EXPECTED, Element.FP32);
        assertThat(got).hasSameSizeAs(wanted);
        for (int first = 0; first < wanted.length; first += HIDDEN) {
            double error = IntStream.range(first, first + HIDDEN)
                    .mapToDouble(i -> got[i] - wanted[i])
                    .reduce(0, Math::hypot);
            double norm = IntStream.range(first, first + HIDDEN)
                    .mapToDouble(i -> wanted[i])
                    .reduce(0, Math::hypot);
            assertThat(error / norm).as("row " + first / HIDDEN).isLessThan(0.01);
        }
    }

    private static float[] read(Path path, Element element) {
        try (SafetensorsFile file = SafetensorsFile.open(path)) {
            StoredTensor output = file.tensors().get("output");
            assertThat(output.shape()).containsExactly(96L, (long) HIDDEN);
            return element.decodeAll(file.read(output, 0, (int) output.bytes()));
        }
    }

    /** The layer, with one tensor added or replaced. */
    private Path variant(String name, StoredType type, List<Long> shape, ByteBuffer bytes) {
        SafetensorsWriter writer = new SafetensorsWriter().add(name, type, shape, List.of(bytes));
        try (SafetensorsFile file = SafetensorsFile.open(LAYER)) {
            file.tensors().values().stream()
                    .filter(tensor -> !tensor.name().equals(name))
                    .forEach(tensor ->
                            writer.add(tensor.name(), tensor.type(), tensor.shape(), List.of(file.read(tensor, 0, (int)
                                    tensor.bytes()))));
        }
        Path path = directory.resolve("variant.safetensors");
        writer.write(path);
        return path;
    }

    private static ByteBuffer longs(long... values) {
        ByteBuffer bytes = ByteBuffer.allocate(values.length * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        bytes.asLongBuffer().put(values);
        return bytes;
    }
}
