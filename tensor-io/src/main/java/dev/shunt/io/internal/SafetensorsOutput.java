package dev.shunt.io.internal;


import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.io.IOException;
import java.util.Objects;
import static java.util.Objects.requireNonNull;

/** A safetensors file that is being written. Any thread may write any part of its tensors. */
final class SafetensorsOutput implements AutoCloseable {
    private final FileChannel channel;
    private final SafetensorsHeader header;
    private final long dataStart;

    /** Takes the channel over, and writes the header. */
    SafetensorsOutput(FileChannel channel, SafetensorsHeader header) throws IOException {
        this.channel = channel;
        this.header = header;
        byte[] json = header.toJson();
        dataStart = Long.BYTES + json.length;
        try {
            writeAt(channel, 0, ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(0, json.length));
            writeAt(channel, Long.BYTES, ByteBuffer.wrap(json));
        } catch (IOException e) {
            channel.close();
            throw e;
        }
    }

    /** Consumes the buffer. */
    void write(String name, long offset, ByteBuffer bytes) throws IOException {
        StoredTensor tensor = requireNonNull(header.tensors().get(name));
        Objects.checkFromIndexSize(offset, bytes.remaining(), tensor.bytes());
        writeAt(channel, dataStart + tensor.offset() + offset, bytes);
    }

    /** Returns once all is on disk. */
    void flush() throws IOException {
        channel.force(true);
    }

    static void writeAt(FileChannel channel, long position, ByteBuffer bytes) throws IOException {
        for (long at = position; bytes.hasRemaining(); ) {
            at += channel.write(bytes, at);
        }
    }

    @Override
    public void close() throws IOException {
        channel.close();
    }
}
