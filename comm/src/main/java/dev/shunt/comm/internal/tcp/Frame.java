package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A command on a socket. It never holds an address.
 *
 * <pre>
 * | region (4) | the signal's region (4) | bytes (8) | offset (8) | the signal's offset, or -1 (8) | its value (8) |
 * | the bytes |
 * </pre>
 */
final class Frame {
    static final int HEADER_BYTES = 40;
    /** Frames up to this size go through a buffer. Longer ones go straight between the socket and their region. */
    static final int BUFFER_BYTES = 1 << 15;

    private Frame() {}

    static void writeHeader(Command command, ByteBuffer to) {
        to.putInt(command.region)
                .putInt(command.signalRegion)
                .putLong(command.bytes)
                .putLong(command.offset);
        to.putLong(command.signalOffset).putLong(command.value);
    }

    static void readHeader(ByteBuffer from, Command command) {
        command.region = from.getInt();
        command.signalRegion = from.getInt();
        command.bytes = from.getLong();
        command.offset = from.getLong();
        command.signalOffset = from.getLong();
        command.value = from.getLong();
    }

    // Not allocateDirect, which only the collector frees.
    static ByteBuffer newBuffer(Cleanup owner) {
        long address = owner.add(NativeHeap.allocate(BUFFER_BYTES), Allocation::release)
                .address();
        return HostMemory.slice(address, BUFFER_BYTES).order(ByteOrder.LITTLE_ENDIAN);
    }
}
