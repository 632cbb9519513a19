package dev.shunt.io.internal.safetensors;

import dev.shunt.io.internal.file.BadFileException;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Map;
import java.util.Objects;

/**
 * Reads one safetensors file. Only its header is held in memory, and any thread may read.
 *
 * <pre>
 * | header's length (8, little-endian) | header (JSON) | data |
 * </pre>
 */
public final class SafetensorsFile implements AutoCloseable {
    /** The format's own limit. */
    public static final int MAX_HEADER_BYTES = 100_000_000;

    private static final int PREVIEW_BYTES = 32;

    private final Path path;
    private final FileChannel channel;
    private final long dataStart;
    private final SafetensorsHeader header;

    private SafetensorsFile(Path path, FileChannel channel) throws IOException {
        this.path = path;
        this.channel = channel;
        long size = channel.size();
        ByteBuffer preview = readAt(channel, 0, (int) Math.min(size, PREVIEW_BYTES));
        long headerBytes = size < Long.BYTES ? -1 : preview.getLong(0);
        if (headerBytes < 0 || headerBytes > Math.min(MAX_HEADER_BYTES, size - Long.BYTES)) {
            throw new BadFileException(path, diagnose(preview, headerBytes, size));
        }
        dataStart = Long.BYTES + headerBytes;
        byte[] json = new byte[(int) headerBytes];
        fill(channel, Long.BYTES, ByteBuffer.wrap(json));
        header = SafetensorsHeader.parse(path, json, size - dataStart);
    }

    /** Throws {@link BadFileException} unless the file is whole and consistent. */
    public static SafetensorsFile open(Path path) {
        if (Files.exists(path) && !Files.isRegularFile(path)) {
            throw new BadFileException(path, "it is a folder or a pipe; name a .safetensors file");
        }
        try {
            FileChannel channel = FileChannel.open(path);
            try {
                return new SafetensorsFile(path, channel);
            } catch (IOException | RuntimeException e) {
                channel.close();
                throw e;
            }
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read it", e);
        }
    }

    private static String diagnose(ByteBuffer preview, long headerBytes, long size) {
        String start = StandardCharsets.ISO_8859_1.decode(preview).toString();
        if (start.contains(BadFileException.LFS_START)) {
            return BadFileException.LFS_PROBLEM;
        }
        if (start.startsWith("PK\3\4")) {
            return "it is a zip archive, as torch.save writes; save it with safetensors instead";
        }
        if (size < Long.BYTES || (headerBytes > 0 && headerBytes <= MAX_HEADER_BYTES)) {
            return "it is truncated: its " + size + " bytes end inside the header; copy or download it again";
        }
        return "it is not a safetensors file: it does not start with a header length of at most " + MAX_HEADER_BYTES;
    }

    public Path path() {
        return path;
    }

    /** By name, in the order of the header. */
    public Map<String, StoredTensor> tensors() {
        return Collections.unmodifiableMap(header.tensors());
    }

    public Map<String, String> metadata() {
        return Collections.unmodifiableMap(header.metadata());
    }

    /** Part of a tensor's bytes, in a little-endian buffer. */
    public ByteBuffer read(StoredTensor tensor, long offset, int bytes) {
        ByteBuffer buffer = ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
        read(tensor, offset, buffer);
        return buffer;
    }

    /** Fills a buffer that is at position 0, and leaves it there. */
    public void read(StoredTensor tensor, long offset, ByteBuffer buffer) {
        Objects.checkFromIndexSize(offset, buffer.remaining(), tensor.bytes());
        try {
            fill(channel, dataStart + tensor.offset() + offset, buffer);
        } catch (IOException e) {
            throw new BadFileException(path, "cannot read tensor '" + tensor.name() + "'", e);
        }
    }

    private static ByteBuffer readAt(FileChannel channel, long position, int bytes) throws IOException {
        return fill(channel, position, ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN));
    }

    private static ByteBuffer fill(FileChannel channel, long position, ByteBuffer buffer) throws IOException {
        while (buffer.hasRemaining()) {
            if (channel.read(buffer, position + buffer.position()) < 0) {
                throw new EOFException("the file shrank while it was being read");
            }
        }
        return buffer.flip();
    }

    @Override
    public void close() {
        try {
            channel.close();
        } catch (IOException e) {
            throw new BadFileException(path, "cannot close it", e);
        }
    }
}
