package dev.shunt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class SafetensorsTest {
    private final Device device = Device.cpu();
    private final Stream stream = device.newStream();
    private final Map<String, Tensor> weights = new HashMap<>();

    @TempDir
    Path directory;

    @AfterEach
    void close() {
        weights.values().forEach(Tensor::close);
        stream.close();
    }

    @ParameterizedTest
    @EnumSource
    void whatIsWrittenIsReadBack(DType dtype) {
        Path path = directory.resolve("shard.safetensors");
        try (Tensor large = device.allocate(dtype, 3, 1_500_001);
                Tensor empty = device.allocate(dtype, 0, 2)) {
            ByteBuffer bytes = ByteBuffer.allocate((int) large.bytes());
            new Random(1).nextBytes(bytes.array());
            large.copyFrom(bytes, stream);
            Safetensors.write(path, Map.of("größe", large, "empty", empty), Map.of("step", "7"), stream);

            load(path);
            assertThat(weights).containsOnlyKeys("größe", "empty");
            assertThat(weights.get("größe")).hasToString(large.toString());
            ByteBuffer back = ByteBuffer.allocate(bytes.capacity());
            weights.get("größe").copyTo(back, stream);
            assertThat(back.mismatch(bytes)).isEqualTo(-1);
        }
        try (Safetensors file = Safetensors.open(path)) {
            assertThat(file.metadata()).isEqualTo(Map.of("step", "7"));
        }
    }

    @Test
    void mistakesAreRefusedAndKeepTheOldFile() {
        Path path = directory.resolve("shard.safetensors");
        Tensor closed = device.allocate(DType.FP32, 2);
        Safetensors.write(path, Map.of("w", closed), Map.of(), stream);
        closed.close();

        assertThatThrownBy(() -> Safetensors.write(path, Map.of("other", closed), Map.of(), stream))
                .hasMessageContaining("is closed");
        try (Safetensors file = Safetensors.open(path);
                Tensor integers = device.allocate(DType.INT32, 2)) {
            assertThatThrownBy(() -> file.read("w", closed, stream)).hasMessageContaining("is closed");
            assertThatThrownBy(() -> file.read("w", integers, stream)).hasMessageContainingAll("F32[2]", "I32[2]");
            assertThatThrownBy(() -> file.shape("other")).hasMessageContaining("no tensor 'other'");
            assertThatThrownBy(() -> Safetensors.write(path, Map.of("__metadata__", integers), Map.of(), stream))
                    .hasMessageContaining("reserved");
        }
        assertThat(directory.toFile().list()).hasSize(1);
    }

    private void load(Path path) {
        try (Safetensors file = Safetensors.open(path)) {
            for (String name : file.names()) {
                Tensor tensor = device.allocate(file.dtype(name), file.shape(name));
                weights.put(name, tensor);
                file.read(name, tensor, stream);
            }
        }
    }
}
