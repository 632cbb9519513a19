package dev.shunt.io.internal;

import dev.shunt.device.ShuntException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Writes one safetensors file, which appears whole or not at all. */
public final class SafetensorsWriter {
    private final Map<String, StoredTensor> tensors = new LinkedHashMap<>();
    private final List<ByteBuffer> data = new ArrayList<>();
    private long dataBytes;

    /** Refuses a path that could not be written, so that a command can say so before it does its work. */
    public static void checkWritable(Path path) {
        Path folder = path.toAbsolutePath().getParent();
        if (Files.exists(path) && !Files.isRegularFile(path)) {
            throw new BadFileException(path, "it is a folder or a device; name a file");
        }
        if (folder == null || !Files.isDirectory(folder) || !Files.isWritable(folder)) {
            throw new BadFileException(path, "its folder does not exist or is not writable");
        }
    }

    /** Adds a tensor whose bytes are those of {@code parts}, one after another. */
    public SafetensorsWriter add(String name, StoredType type, List<Long> shape, List<ByteBuffer> parts) {
        long bytes = parts.stream().mapToLong(ByteBuffer::remaining).sum();
        if (bytes * Byte.SIZE != shape.stream().reduce((long) type.bits(), Math::multiplyExact)) {
            throw new IllegalArgumentException(
                    "tensor '" + name + "' is " + type + shape + ", but has " + bytes + " bytes");
        }
        if (tensors.putIfAbsent(name, new StoredTensor(name, type, List.copyOf(shape), dataBytes, bytes)) != null) {
            throw new IllegalArgumentException("tensor '" + name + "' was added twice");
        }
        data.addAll(parts);
        dataBytes += bytes;
        return this;
    }

    /** Replaces {@code path}, once the new file is complete and on disk. */
    public void write(Path path) {
        checkWritable(path);
        byte[] header = new SafetensorsHeader(tensors, Map.of()).toJson();
        List<ByteBuffer> parts = new ArrayList<>();
        parts.add(ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(0, header.length));
        parts.add(ByteBuffer.wrap(header));
        data.forEach(part -> parts.add(part.duplicate()));

        Path draft = path.resolveSibling(".shunt-" + UUID.randomUUID() + ".tmp");
        try {
            try {
                writeAll(draft, parts);
                Files.move(draft, path, StandardCopyOption.ATOMIC_MOVE);
            } finally {
                Files.deleteIfExists(draft);
            }
        } catch (IOException e) {
            throw new ShuntException(path + ": cannot write it: " + e.getMessage(), e);
        }
    }

    private static void writeAll(Path file, List<ByteBuffer> parts) throws IOException {
        try (FileChannel channel = FileChannel.open(file, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE)) {
            for (ByteBuffer part : parts) {
                while (part.hasRemaining()) {
                    channel.write(part);
                }
            }
            channel.force(true);
        }
    }
}
