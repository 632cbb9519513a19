package dev.shunt.device.internal;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;

/** A stream, with the copies that {@link Tensor} offers. */
public non-sealed interface BackendStream extends Stream {
    long NO_CAPTURE = -1;

    Backend backend();

    /** Tells apart the captures of this process, Shunt's or another framework's; {@link #NO_CAPTURE} outside one. */
    long captureId();

    default boolean isCapturing() {
        return captureId() != NO_CAPTURE;
    }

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
