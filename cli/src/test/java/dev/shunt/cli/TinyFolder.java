package dev.shunt.cli;

import static dev.shunt.cli.Fixtures.floats;
import static dev.shunt.cli.Fixtures.shunt;
import static dev.shunt.cli.Fixtures.tensorsOf;

import dev.shunt.cli.common.SafetensorsWriter;
import dev.shunt.io.internal.safetensors.StoredType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Writes a model folder whose F32 tensors count up from 0, so that a value says where it came from. */
final class TinyFolder {
    private final SafetensorsWriter writer = new SafetensorsWriter();

    TinyFolder add(String name, long... shape) {
        float[] values = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
        IntStream.range(0, values.length).forEach(index -> values[index] = index);
        writer.add(name, StoredType.F32, Arrays.stream(shape).boxed().toList(), floats(values));
        return this;
    }

    /** Each element is the byte of 1 in E4M3. */
    TinyFolder addBytes(String name, StoredType type, long... shape) {
        byte[] ones = new byte[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
        Arrays.fill(ones, (byte) 0x38);
        writer.add(name, type, Arrays.stream(shape).boxed().toList(), List.of(ByteBuffer.wrap(ones)));
        return this;
    }

    /** @param config JSON, with ' for its quotes */
    Path write(Path folder, String config) throws IOException {
        writer.write(Files.createDirectories(folder).resolve("model.safetensors"));
        writeJson(folder.resolve("config.json"), config);
        return folder;
    }

    static Path writeJson(Path file, String json) throws IOException {
        return Files.writeString(file, json.replace('\'', '"'));
    }

    static List<Integer> valuesOf(Path file, String name) {
        ByteBuffer bytes = tensorsOf(file).get(name).bytes();
        return IntStream.range(0, bytes.limit() / Float.BYTES)
                .mapToObj(index -> (int) bytes.getFloat(index * Float.BYTES))
                .toList();
    }

    /** Runs {@code shunt reshard} from one rank to a server with such sizes, as in {@code 'tp_size': 2}. */
    static Fixtures.Outcome serve(Path in, Path out, int ranks, String sizes, Object... flags) throws IOException {
        Path system = writeJson(
                out.resolveSibling("system.json"),
                "{'train': {'num_gpus': 1}, 'generation': {'num_gpus': " + ranks + ", " + sizes + "}}");
        return shunt(Stream.concat(Stream.of("reshard", in, out, "--system-config", system), Stream.of(flags))
                .toArray());
    }

    static Path rank(Path folder, int rank) {
        return folder.resolve("rank-" + rank + ".safetensors");
    }
}
