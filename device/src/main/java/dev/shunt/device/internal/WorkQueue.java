package dev.shunt.device.internal;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;

/** A stream, with the copies that {@link Tensor} offers. */
public non-sealed interface WorkQueue extends Stream {
    Backend backend();

    /** Whether work is being recorded for a graph, by Shunt or by another framework. */
    boolean isCapturing();

    /** Blocks until the work so far is done, even if the thread is interrupted. */
    void drain();

    /** Enqueues a copy between addresses that the device reaches. */
    void copy(long from, long to, long bytes);

    /** Enqueues a fill. */
    void fill(long address, long bytes, byte value);

    /** Copies the remaining bytes of {@code source} after the stream's work, and blocks. */
    void upload(ByteBuffer source, long address);

    /** Fills the remaining bytes of {@code target} after the stream's work, and blocks. */
    void download(long address, ByteBuffer target);
}
