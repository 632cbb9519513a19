package dev.shunt.cli.common;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsFile;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SafetensorsTest {
    private static final String PAIR = "{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]}";

    @TempDir
    Path directory;

    @Test
    void whatIsWrittenIsReadBackWhateverItsName() {
        Path path = directory.resolve("with a space.safetensors");
        String name = "a \"quoted\" \u00e9\n";
        new SafetensorsWriter()
                .add(name, StoredType.U8, List.of(3L), List.of(bytes(1), bytes(2, 3)))
                .add("empty", StoredType.F32, List.of(0L, 4L), List.of())
                .add("scalar", StoredType.I16, List.of(), List.of(bytes(4, 5)))
                .write(path);

        try (SafetensorsFile file = SafetensorsFile.open(path)) {
            assertThat(file.tensors().keySet()).containsExactly("empty", "scalar", name);
            assertThat(file.read(file.tensors().get(name), 1, 2)).isEqualTo(bytes(2, 3));
            assertThat(file.read(file.tensors().get("scalar"), 0, 2)).isEqualTo(bytes(4, 5));
        }
        assertThat(directory.toFile().list()).hasSize(1);
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "{\"x\":" + PAIR + "}",
                "\uFEFF{\"x\":" + PAIR + "}",
                "{\r\n  \"x\" : " + PAIR + "\r\n}\r\n ",
                "{\"x\":{\"data_offsets\":[0,2],\"note\":{},\"shape\":[2],\"dtype\":\"u8\"}}",
                "{\"__metadata__\":{\"format\":\"pt\",\"step\":3},\"x\":" + PAIR + "}",
                "{\"__metadata__\":null,\"x\":" + PAIR + "}"
            })
    void headerIsReadHoweverItWasSaved(String header) throws IOException {
        try (SafetensorsFile file = SafetensorsFile.open(fileWith(header))) {
            assertThat(file.read(file.tensors().get("x"), 0, 2)).isEqualTo(bytes(7, 8));
        }
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "[] | not a JSON object",
                "{\"x\": | not valid JSON",
                "{\"x\":" + PAIR + ",\"x\":" + PAIR + "} | Duplicate",
                "{\"x\":" + PAIR + ",\"y\":" + PAIR + "} | overlap",
                "{\"x\":7} | unknown dtype",
                "{\"x\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]}} | truncated",
                "{\"x\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,2]}} | does not fit",
                "{\"x\":{\"dtype\":\"U8\",\"shape\":[-2],\"data_offsets\":[2,0]}} | none negative",
                "{\"x\":{\"dtype\":\"U8\",\"shape\":[2.5],\"data_offsets\":[0,2]}} | whole numbers",
                "{\"x\":{\"dtype\":\"U8\",\"shape\":[4294967296,4294967296],\"data_offsets\":[0,0]}} | does not fit"
            })
    void inconsistentHeaderIsRefusedWithItsCause(String header, String cause) throws IOException {
        Path path = fileWith(header);

        assertThatThrownBy(() -> SafetensorsFile.open(path))
                .isInstanceOf(BadFileException.class)
                .hasMessageContainingAll(path.toString(), cause);
    }

    @Test
    void everyTruncationIsRefused() throws IOException {
        Path path = fileWith("{\"x\":" + PAIR + "}");
        byte[] whole = Files.readAllBytes(path);
        for (int length = 0; length < whole.length; length++) {
            Files.write(path, Arrays.copyOf(whole, length));
            assertThatThrownBy(() -> SafetensorsFile.open(path)).hasMessageContaining("truncated");
        }
    }

    @Test
    void otherKindsOfFileAreNamed() throws IOException {
        Path pointer = Files.writeString(directory.resolve("lfs"), "version https://git-lfs.github.com/spec/v1\n");

        assertThatThrownBy(() -> SafetensorsFile.open(pointer)).hasMessageContaining("Git LFS pointer");
        assertThatThrownBy(() -> SafetensorsFile.open(directory)).hasMessageContaining("folder");
        assertThatThrownBy(() -> SafetensorsFile.open(directory.resolve("gone")))
                .hasMessageContaining("no such file");
    }

    private Path fileWith(String header) throws IOException {
        byte[] json = header.getBytes(StandardCharsets.UTF_8);
        ByteBuffer file = ByteBuffer.allocate(10 + json.length).order(ByteOrder.LITTLE_ENDIAN);
        return Files.write(
                directory.resolve("file"),
                file.putLong(json.length).put(json).put(bytes(7, 8)).array());
    }

    private static ByteBuffer bytes(int... values) {
        ByteBuffer buffer = ByteBuffer.allocate(values.length);
        Arrays.stream(values).forEach(value -> buffer.put((byte) value));
        return buffer.flip();
    }
}
