package dev.shunt.cli.common;

import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.SafetensorsOutput;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Writes one safetensors file from memory. It appears whole or not at all. */
public final class SafetensorsWriter {
    private final List<StoredTensor> tensors = new ArrayList<>();
    private final Map<String, List<ByteBuffer>> data = new HashMap<>();
    private final Map<String, String> metadata = new LinkedHashMap<>();

    /** Adds a tensor whose bytes are those of {@code parts}, one after another. */
    public SafetensorsWriter add(String name, StoredType type, List<Long> shape, List<ByteBuffer> parts) {
        StoredTensor tensor = StoredTensor.of(name, type, shape);
        long bytes = parts.stream().mapToLong(ByteBuffer::remaining).sum();
        if (bytes != tensor.bytes()) {
            throw new IllegalArgumentException("tensor '" + name + "' is " + tensor + ", but has " + bytes + " bytes");
        }
        if (data.putIfAbsent(name, parts) != null) {
            throw new IllegalArgumentException("tensor '" + name + "' was added twice");
        }
        tensors.add(tensor);
        return this;
    }

    public SafetensorsWriter note(String key, String value) {
        metadata.put(key, value);
        return this;
    }

    /** Replaces {@code path}, once the new file is complete and on disk. */
    public void write(Path path) {
        SafetensorsOutput.replace(path, SafetensorsHeader.layOut(tensors, metadata), file -> {
            for (Map.Entry<String, List<ByteBuffer>> tensor : data.entrySet()) {
                long offset = 0;
                for (ByteBuffer part : tensor.getValue()) {
                    file.write(tensor.getKey(), offset, part.duplicate());
                    offset += part.remaining();
                }
            }
        });
    }
}
