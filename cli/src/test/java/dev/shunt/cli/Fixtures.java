package dev.shunt.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.cli.common.Commands;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** Files for the commands' tests, and a way to run them. */
final class Fixtures {
    static final String INDEX = "model.safetensors.index.json";

    private Fixtures() {}

    record Outcome(int status, String out, String err) {
        Outcome assertSucceeded() {
            assertThat(status).as(err).isZero();
            return this;
        }

        void assertRefused(String... causes) {
            assertThat(status).as(err).isEqualTo(2);
            assertThat(err).contains(causes).doesNotContain("Exception", "\tat ");
            assertThat(out).isEmpty();
        }
    }

    static Outcome shunt(Object... arguments) {
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        String[] words = Arrays.stream(arguments).map(Object::toString).toArray(String[]::new);
        int status = Commands.run(new Shunt(), new PrintWriter(out), new PrintWriter(err), words);
        return new Outcome(status, out.toString(), err.toString());
    }

    static Path resource(String name) {
        return Path.of("src/test/resources", name);
    }

    /** A copy that may be changed. */
    static Path tinyModel(Path folder) throws IOException {
        Files.createDirectories(folder);
        for (String name : resource("qwen3-moe-tiny").toFile().list()) {
            Files.copy(resource("qwen3-moe-tiny").resolve(name), folder.resolve(name));
        }
        return folder;
    }

    static void replace(Path file, String text, String replacement) throws IOException {
        assertThat(Files.readString(file)).contains(text);
        Files.writeString(file, Files.readString(file).replaceFirst(Pattern.quote(text), replacement));
    }

    static JsonNode json(Path file) throws IOException {
        return new ObjectMapper().readTree(file.toFile());
    }

    /** A tensor's type and shape, and its bytes. */
    record Contents(String description, ByteBuffer bytes) {}

    static Map<String, Contents> tensorsOf(Path path) {
        Map<String, Contents> tensors = new TreeMap<>();
        try (Checkpoint checkpoint = Checkpoint.open(path)) {
            checkpoint.tensors().forEach((name, entry) -> {
                StoredTensor tensor = entry.tensor();
                tensors.put(name, new Contents(tensor.toString(), entry.file().read(tensor, 0, (int) tensor.bytes())));
            });
        }
        return tensors;
    }

    static List<ByteBuffer> bytes(int... values) {
        ByteBuffer buffer = ByteBuffer.allocate(values.length);
        Arrays.stream(values).forEach(value -> buffer.put((byte) value));
        return List.of(buffer.flip());
    }

    static List<ByteBuffer> floats(float... values) {
        ByteBuffer buffer = ByteBuffer.allocate(values.length * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        buffer.asFloatBuffer().put(values);
        return List.of(buffer);
    }

    /** Skips the test if it names a GPU and there is none, unless one is demanded. */
    static Device device(String name) {
        try {
            return name.equals("cpu") ? Device.cpu() : Device.cuda(0);
        } catch (ShuntException e) {
            assumeTrue(Boolean.getBoolean("shunt.cuda"), e.getMessage());
            throw e;
        }
    }
}
