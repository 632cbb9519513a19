package dev.shunt.reshard.internal.run;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.reshard.internal.program.Move;
import dev.shunt.reshard.internal.program.ProgramStructs;
import java.nio.ByteBuffer;

/** A host kernel's view of one segment and its move. */
final class HostSegment {
    private static final int MOVE_BYTES = ProgramStructs.MOVE.bytes();
    private static final int AXIS_BYTES = ProgramStructs.AXIS.bytes();

    /** Where the unit that was last located is, in each array that is not on the wire. */
    final long[] at = new long[Move.ARRAYS];

    long wire;
    int count;
    int first;
    Move.Kind kind = Move.Kind.COPY;
    DType type = DType.BF16;
    private long segment;
    private long move;
    private long axes;

    void open(ByteBuffer arguments, long next) {
        segment = next;
        wire = HostMemory.getLong(segment + ProgramStructs.SEGMENT_WIRE);
        first = HostMemory.getInt(segment + ProgramStructs.SEGMENT_FIRST);
        count = HostMemory.getInt(segment + ProgramStructs.SEGMENT_COUNT);
        move = arguments.getLong(ProgramStructs.MOVES)
                + (long) HostMemory.getInt(segment + ProgramStructs.SEGMENT_MOVE) * MOVE_BYTES;
        axes = arguments.getLong(ProgramStructs.AXES) + (long) field(ProgramStructs.MOVE_FIRST_AXIS) * AXIS_BYTES;
        kind = ProgramStructs.KINDS.get(field(ProgramStructs.MOVE_KIND));
        type = ProgramStructs.TYPES.get(field(ProgramStructs.MOVE_TYPE));
    }

    int field(int offset) {
        return HostMemory.getInt(move + offset);
    }

    int segmentField(int offset) {
        return HostMemory.getInt(segment + offset);
    }

    /** Of a field that has a value for each array. */
    long field(int offset, int array) {
        return HostMemory.getLong(move + offset + (long) array * Long.BYTES);
    }

    boolean isOnWire(int array) {
        return field(ProgramStructs.MOVE_BASES, array) == Move.WIRE;
    }

    /**
     * Takes a unit counted from the segment's first. Returns how many there are from it to the end of its innermost
     * axis.
     */
    int locate(int unit) {
        return Math.min(locatePoint(first + unit), count - unit);
    }

    /** The same for a point of the axes, counted from the move's first. */
    int locatePoint(int point) {
        for (int array = 0; array < Move.ARRAYS; array++) {
            at[array] = field(ProgramStructs.MOVE_BASES, array);
        }
        int rest = point;
        int inLine = 1;
        for (int index = 0; index < field(ProgramStructs.MOVE_AXES); index++) {
            int extent = HostMemory.getInt(axes + (long) index * AXIS_BYTES + ProgramStructs.AXIS_EXTENT);
            for (int array = 0; array < Move.ARRAYS; array++) {
                at[array] += rest % extent * strideOf(index, array);
            }
            inLine = index == 0 ? extent - rest % extent : inLine;
            rest /= extent;
        }
        return inLine;
    }

    long innermostStride(int array) {
        return field(ProgramStructs.MOVE_AXES) == 0 ? 0 : strideOf(0, array);
    }

    private long strideOf(int axis, int array) {
        return HostMemory.getLong(
                axes + (long) axis * AXIS_BYTES + ProgramStructs.AXIS_STRIDES + (long) array * Long.BYTES);
    }
}
