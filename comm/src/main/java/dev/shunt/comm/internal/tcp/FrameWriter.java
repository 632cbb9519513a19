package dev.shunt.comm.internal.tcp;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.internal.Cleanup;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.GatheringByteChannel;

/** Sends commands to one peer. Short frames leave together, in one call. */
final class FrameWriter {
    private final GatheringByteChannel channel;
    private final RegionViews regions;
    private final ByteBuffer buffer;
    private final ByteBuffer[] parts;
    // What is left of a long frame, which follows all that is in the buffer.
    private final Command unsent = new Command();

    FrameWriter(GatheringByteChannel channel, RegionViews regions, Cleanup owner) {
        this.channel = channel;
        this.regions = regions;
        buffer = Frame.newBuffer(owner);
        parts = new ByteBuffer[] {buffer, buffer};
    }

    /** False if there is no room yet. */
    boolean add(Command command) {
        if (unsent.bytes > 0 || buffer.remaining() < Frame.HEADER_BYTES) {
            return false;
        }
        Region region = regions.get(command.region);
        if (command.bytes > 0 && region == null) {
            return true; // it was set aside for a peer that took nothing, until its region was closed
        }
        Frame.writeHeader(command, buffer);
        if (command.bytes > buffer.remaining()) {
            unsent.put(command.region, 0, command.source, command.bytes);
        } else if (region != null && command.bytes > 0) {
            buffer.put(regions.view(region, command.source, command.bytes));
        }
        return true;
    }

    boolean isEmpty() {
        return buffer.position() == 0 && unsent.bytes == 0;
    }

    /** Says whether the socket took anything. If it takes nothing ever again, all is dropped. */
    boolean write() {
        if (isEmpty()) {
            return false;
        }
        buffer.flip();
        try {
            return (unsent.bytes == 0 ? channel.write(buffer) : writeWithUnsent()) > 0;
        } catch (IOException e) {
            // Only reading reports the loss, since what the peer sent before it left may still be unread.
            buffer.position(buffer.limit());
            unsent.bytes = 0;
            return false;
        } finally {
            buffer.compact();
        }
    }

    /** Whether a frame that has begun still needs the region. */
    boolean reads(Region region) {
        return unsent.bytes > 0 && unsent.region == region.id();
    }

    private long writeWithUnsent() throws IOException {
        parts[1] = regions.view(requireNonNull(regions.get(unsent.region)), unsent.source, unsent.bytes);
        int offered = parts[1].remaining();
        long written = channel.write(parts);
        unsent.advance(offered - parts[1].remaining());
        return written;
    }
}
