package dev.shunt.io.internal.safetensors;

import static java.util.Objects.requireNonNull;

import dev.shunt.io.internal.file.AtomicOutput;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** A safetensors file that is being written. Any thread may write any part of its tensors. */
public final class SafetensorsOutput implements AutoCloseable {
    private static final long FLUSH_BYTES = 64 << 20;

    private final FileChannel channel;
    private final SafetensorsHeader header;
    private final long dataStart;
    private long unflushedBytes;
    private CompletableFuture<@Nullable IOException> flushing = CompletableFuture.completedFuture(null);

    /** Takes the channel over, and writes the header. */
    public SafetensorsOutput(FileChannel channel, SafetensorsHeader header) throws IOException {
        this.channel = channel;
        this.header = header;
        byte[] json = header.toJson();
        dataStart = (long) Long.BYTES + json.length;
        try {
            writeAt(
                    channel,
                    0,
                    ByteBuffer.allocate(Long.BYTES)
                            .order(ByteOrder.LITTLE_ENDIAN)
                            .putLong(0, json.length));
            writeAt(channel, Long.BYTES, ByteBuffer.wrap(json));
        } catch (IOException e) {
            channel.close();
            throw e;
        }
    }

    /** Writes a file's tensors. */
    public interface Contents {
        void writeTo(SafetensorsOutput file) throws IOException;
    }

    /** Replaces {@code path}, once the new file is complete and on disk. */
    public static void replace(Path path, SafetensorsHeader header, Contents contents) {
        try (AtomicOutput destination = AtomicOutput.ofFile(path)) {
            try (SafetensorsOutput file = new SafetensorsOutput(destination.create(""), header)) {
                contents.writeTo(file);
                file.flush();
                destination.publish();
            } catch (IOException e) {
                throw destination.failure(e);
            }
        }
    }

    /** Consumes the buffer. */
    public void write(String name, long offset, ByteBuffer bytes) throws IOException {
        StoredTensor tensor = requireNonNull(header.tensors().get(name));
        Objects.checkFromIndexSize(offset, bytes.remaining(), tensor.bytes());
        keepDiskBusy(bytes.remaining());
        writeAt(channel, dataStart + tensor.offset() + offset, bytes);
    }

    /** Returns once all is on disk. */
    public synchronized void flush() throws IOException {
        awaitFlushing();
        channel.force(true);
    }

    // Or the system would hold it all back, and the last flush would wait for all of it.
    private synchronized void keepDiskBusy(long bytes) throws IOException {
        unflushedBytes += bytes;
        if (unflushedBytes >= FLUSH_BYTES && flushing.isDone()) {
            awaitFlushing();
            unflushedBytes = 0;
            flushing = CompletableFuture.supplyAsync(this::tryToFlush);
        }
    }

    private @Nullable IOException tryToFlush() {
        try {
            channel.force(false);
            return null;
        } catch (IOException e) {
            return e;
        }
    }

    // The system reports a failed write only once.
    private void awaitFlushing() throws IOException {
        IOException failure = flushing.join();
        if (failure != null) {
            throw failure;
        }
    }

    public static void writeAt(FileChannel channel, long position, ByteBuffer bytes) throws IOException {
        for (long at = position; bytes.hasRemaining(); ) {
            at += channel.write(bytes, at);
        }
    }

    @Override
    public void close() throws IOException {
        channel.close();
    }
}
