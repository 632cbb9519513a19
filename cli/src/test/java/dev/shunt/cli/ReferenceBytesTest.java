package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.resource;
import static dev.shunt.cli.Fixtures.shunt;
import static org.assertj.core.api.Assertions.assertThat;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.quant.Converter;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What PyTorch computed, byte for byte. */
class ReferenceBytesTest {
    private static final Map<String, String> FLAGS = Map.of(
            "fp8-1x128", "--recipe fp8 --block 1x128",
            "fp8-128x1", "--recipe fp8 --block 128x1",
            "fp8-128x128", "--recipe fp8",
            "fp8-1x128-pow2", "--recipe fp8 --block 1x128 --round-scales",
            "mxfp8", "--recipe mxfp8");

    @ParameterizedTest
    @ValueSource(strings = {"cpu", "cuda"})
    void quantizeWritesTheSameFiles(String device, @TempDir Path directory) {
        Fixtures.device(device);
        FLAGS.forEach((name, flags) -> {
            List<Object> words =
                    new ArrayList<>(List.of("quantize", resource("quant/input.safetensors"), directory.resolve(name)));
            words.addAll(List.of((flags + " --device " + device).split(" ")));

            assertThat(shunt(words.toArray()).assertSucceeded().out())
                    .contains("10 tensors quantized and 0 copied", "worst relative error", "nonfinite.weight");
            assertThat(directory.resolve(name)).hasSameBinaryContentAs(resource("quant/" + name + ".safetensors"));
        });
    }

    @ParameterizedTest
    @ValueSource(strings = {"cpu", "cuda"})
    void conversionsGiveTheSameTables(String name) {
        Device device = Fixtures.device(name);
        Map<String, Fixtures.Contents> tables = Fixtures.tensorsOf(resource("quant/casts.safetensors"));
        Map<String, DType> types = Map.of(
                "bf16",
                DType.BF16,
                "f16",
                DType.FP16,
                "f32",
                DType.FP32,
                "e4m3",
                DType.E4M3,
                "e5m2",
                DType.E5M2,
                "e8m0",
                DType.E8M0);

        assertThat(tables).hasSize(5).allSatisfy((table, expected) -> {
            DType from = types.get(table.split("_to_")[0]);
            DType to = types.get(table.split("_to_")[1]);
            int count = 1 << (Byte.SIZE * from.bytes());
            ByteBuffer patterns = ByteBuffer.allocate(count * from.bytes() + 1).order(ByteOrder.LITTLE_ENDIAN);
            IntStream.range(0, count).forEach(bits -> patterns.putShort(bits * from.bytes(), (short) bits));
            ByteBuffer got = ByteBuffer.allocate(count * to.bytes()).order(ByteOrder.LITTLE_ENDIAN);
            try (Stream stream = device.newStream();
                    Tensor source = device.allocate(from, count);
                    Tensor target = device.allocate(to, count)) {
                source.copyFrom(patterns.limit(count * from.bytes()), stream);
                Converter.create(device, from, to).convert(source, target, stream);
                target.copyTo(got, stream);
            }
            assertThat(withOneNan(got, to)).as(table).isEqualTo(withOneNan(expected.bytes(), to));
        });
    }

    private static int[] withOneNan(ByteBuffer table, DType dtype) {
        int magnitude = (1 << (Byte.SIZE * dtype.bytes() - 1)) - 1;
        int largest = dtype == DType.FP32 ? 0x7f800000 : dtype == DType.FP16 ? 0x7c00 : 0x7e;
        return IntStream.range(0, table.limit() / dtype.bytes())
                .map(i -> dtype == DType.FP32
                        ? table.getInt(4 * i)
                        : dtype == DType.FP16 ? table.getShort(2 * i) : table.get(i))
                .map(bits -> (bits & magnitude) > largest ? magnitude : bits)
                .toArray();
    }
}
