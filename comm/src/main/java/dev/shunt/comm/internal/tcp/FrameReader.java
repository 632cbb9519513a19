package dev.shunt.comm.internal.tcp;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import org.jspecify.annotations.Nullable;

/** Carries out one peer's commands, each once it has been checked against this rank's regions. */
final class FrameReader {
    private final int peer;
    private final ReadableByteChannel channel;
    private final RegionViews regions;
    private final ByteBuffer buffer;
    // What is left of the frame whose header has come.
    private final Command frame = new Command();
    private boolean inFrame;
    // Those that were closed when the header came were not checked, and are not written even if they open again.
    private boolean putChecked;
    private boolean signalChecked;

    FrameReader(int peer, ReadableByteChannel channel, RegionViews regions, Cleanup owner) {
        this.peer = peer;
        this.channel = channel;
        this.regions = regions;
        buffer = Frame.newBuffer(owner);
    }

    /** Says whether anything came. Throws an {@link IOException} once the connection has ended. */
    boolean read() throws IOException {
        Region region = target();
        boolean straight = inFrame && region != null && buffer.position() == 0 && isLong();
        int bytes = channel.read(straight ? regions.view(requireNonNull(region), frame.offset, frame.bytes) : buffer);
        if (bytes < 0) {
            throw new EOFException(
                    inFrame || buffer.position() > 0 ? "it was cut in the middle of a frame" : "it was closed");
        }
        if (bytes == 0) {
            return false;
        }
        frame.advance(straight ? bytes : 0);
        buffer.flip();
        while ((inFrame || beginFrame()) && takeBytes()) {
            endFrame();
        }
        buffer.compact();
        return true;
    }

    // The source, which no frame carries, counts the bytes that have been taken.
    private boolean isLong() {
        return frame.source + frame.bytes > Frame.BUFFER_BYTES;
    }

    private boolean beginFrame() {
        if (buffer.remaining() < Frame.HEADER_BYTES) {
            return false;
        }
        Frame.readHeader(buffer, frame.to(peer));
        putChecked = frame.bytes != 0 && checkFits(frame.region, frame.offset, frame.bytes, 1);
        signalChecked = frame.signals() && checkFits(frame.signalRegion, frame.signalOffset, Long.BYTES, Long.BYTES);
        inFrame = true;
        return true;
    }

    /** True once the frame has all of them. A short frame is written whole or not at all. */
    private boolean takeBytes() {
        int bytes = (int) Math.min(frame.bytes, buffer.remaining());
        if (bytes > 0 && (bytes == frame.bytes || isLong())) {
            Region region = target();
            if (region != null) {
                long to = region.address() + frame.offset;
                HostMemory.viewOf(to).put(HostMemory.indexOf(to), buffer, buffer.position(), bytes);
            }
            buffer.position(buffer.position() + bytes);
            frame.advance(bytes);
        }
        return frame.bytes == 0;
    }

    private void endFrame() {
        Region region = signalChecked ? regions.get(frame.signalRegion) : null;
        if (region != null) {
            HostMemory.storeRelease(region.address() + frame.signalOffset, frame.value);
        }
        inFrame = false;
    }

    private @Nullable Region target() {
        return putChecked ? regions.get(frame.region) : null;
    }

    /** False if the region is closed. */
    private boolean checkFits(int id, long offset, long bytes, int alignment) {
        Region region = regions.get(id);
        if (bytes < 0 || offset < 0 || offset % alignment != 0 || (region != null && offset > region.bytes() - bytes)) {
            throw new ShuntException("rank " + peer + " sent " + bytes + " bytes for offset " + offset
                    + ", which its region cannot hold; the connection is corrupt");
        }
        return region != null;
    }
}
