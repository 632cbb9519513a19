package dev.shunt.reshard.internal.run;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.reshard.internal.program.Move;
import dev.shunt.reshard.internal.program.ProgramStructs;

/** The host kernel of {@code reshard/copies.cuh}. It moves a line of units at once where they lie end to end. */
final class HostCopies {
    private static final int RUN = 2048;

    private final float[] values = new float[RUN];

    void run(HostSegment segment) {
        int width = segment.field(ProgramStructs.MOVE_WIDTH);
        boolean casts = segment.kind == Move.Kind.CAST;
        int fromBytes = casts ? width * Float.BYTES : width;
        int toBytes = casts ? width * segment.type.bytes() : width;
        long fromStride = segment.isOnWire(Move.FROM) ? fromBytes : segment.innermostStride(Move.FROM);
        long toStride = segment.isOnWire(Move.TO) ? toBytes : segment.innermostStride(Move.TO);
        boolean dense = fromStride == fromBytes && toStride == toBytes && segment.kind != Move.Kind.MAX;
        for (int unit = 0; unit < segment.count; ) {
            int line = segment.locate(unit);
            long from = segment.isOnWire(Move.FROM) ? segment.wire + unit * fromStride : segment.at[Move.FROM];
            long to = segment.isOnWire(Move.TO) ? segment.wire + unit * toStride : segment.at[Move.TO];
            int together = dense ? line : 1;
            for (int done = 0; done < line; done += together) {
                move(segment, from + done * fromStride, to + done * toStride, (long) together * width);
            }
            unit += line;
        }
    }

    /** The length is in the unit of the move's width. */
    private void move(HostSegment segment, long from, long to, long length) {
        switch (segment.kind) {
            case MAX -> HostMemory.putInt(to, Math.max(HostMemory.getInt(to), HostMemory.getInt(from)));
            case CAST -> {
                for (long done = 0; done < length; done += RUN) {
                    int count = (int) Math.min(RUN, length - done);
                    Floats.load(DType.FP32, from + done * Float.BYTES, values, count);
                    Floats.store(segment.type, values, count, to + done * segment.type.bytes());
                }
            }
            default -> HostMemory.copy(from, to, length);
        }
    }
}
