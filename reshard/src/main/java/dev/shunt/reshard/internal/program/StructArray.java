package dev.shunt.reshard.internal.program;

import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** A growing array of structs. */
final class StructArray {
    private static final int MOST_BYTES = 1 << 28;

    private final int rowBytes;
    private ByteBuffer bytes = ByteBuffer.allocate(1024).order(ByteOrder.LITTLE_ENDIAN);
    private int rows;

    StructArray(StructLayout row) {
        rowBytes = row.bytes();
    }

    int rows() {
        return rows;
    }

    int bytes() {
        return rows * rowBytes;
    }

    /** A new row, all zeros, to be filled before the next is added. */
    ByteBuffer add() {
        if (bytes() + rowBytes > bytes.capacity()) {
            if (bytes.capacity() >= MOST_BYTES) {
                throw new IllegalArgumentException("a plan's tables hold at most " + rows
                        + " pieces, but this one has more; use larger buckets, or several plans");
            }
            bytes = ByteBuffer.allocate(2 * bytes.capacity())
                    .order(ByteOrder.LITTLE_ENDIAN)
                    .put(0, bytes, 0, bytes());
        }
        return row(rows++);
    }

    ByteBuffer row(int index) {
        return bytes.slice(index * rowBytes, rowBytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    ByteBuffer contents() {
        return bytes.slice(0, bytes());
    }
}
