package dev.shunt.comm.internal;

import java.nio.ByteBuffer;
import java.nio.channels.ByteChannel;

/** A connection that delivers given bytes a few at a time, and then ends. What is written to it is lost. */
public final class Playback implements ByteChannel {
    private final ByteBuffer bytes;
    private final int mostAtOnce;

    public Playback(ByteBuffer bytes, int mostAtOnce) {
        this.bytes = bytes;
        this.mostAtOnce = mostAtOnce;
    }

    @Override
    public int read(ByteBuffer target) {
        if (!bytes.hasRemaining()) {
            return -1;
        }
        int count = Math.min(mostAtOnce, Math.min(target.remaining(), bytes.remaining()));
        target.put(bytes.slice(bytes.position(), count));
        bytes.position(bytes.position() + count);
        return count;
    }

    @Override
    public int write(ByteBuffer source) {
        int count = source.remaining();
        source.position(source.limit());
        return count;
    }

    @Override
    public boolean isOpen() {
        return true;
    }

    @Override
    public void close() {}
}
