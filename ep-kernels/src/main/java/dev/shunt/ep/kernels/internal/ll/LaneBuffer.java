package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.memory.Window;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;

/** A window with two halves, each with a part for every rank. The device half is in {@code ll/arguments.cuh}. */
record LaneBuffer(Window window, int ranks, int partBytes) {
    static final StructLayout STRUCT = new StructLayout("shunt::ll::LaneBuffer");
    private static final int OWN = STRUCT.int64("own");
    private static final int OF_RANK = STRUCT.int64("ofRank");
    private static final int PART_BYTES = STRUCT.int32("partBytes");

    static LaneBuffer of(Window window, int ranks) {
        return new LaneBuffer(window, ranks, Math.toIntExact(BufferLayout.partOf(window.bytes(), 2 * ranks)));
    }

    void writeTo(ByteBuffer arguments, int offset) {
        arguments
                .putLong(offset + OWN, window.address())
                .putLong(offset + OF_RANK, window.addressTable())
                .putInt(offset + PART_BYTES, partBytes);
    }

    /** For host kernels. */
    long part(int owner, int writer, long epoch) {
        return window.addressOf(owner) + ((epoch & 1) * ranks + writer) * partBytes;
    }
}
