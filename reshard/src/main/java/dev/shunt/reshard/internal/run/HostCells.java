package dev.shunt.reshard.internal.run;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.quant.internal.FloatTypes;
import dev.shunt.quant.internal.Scaling;
import dev.shunt.reshard.internal.program.Lowering;
import dev.shunt.reshard.internal.program.Move;
import dev.shunt.reshard.internal.program.ProgramStructs;

/**
 * The host kernel of {@code reshard/cells.cuh}. It takes a cell a line at a time: a row, or one element if it is
 * strided.
 */
final class HostCells {
    private final float[] line = new float[Lowering.MOST_CELL_ELEMENTS];
    private HostSegment segment = new HostSegment();
    private int columns;
    private int elements;
    private int lineLength;
    private int scaleBytes;

    void run(HostSegment next) {
        segment = next;
        columns = segment.field(ProgramStructs.MOVE_COLUMNS);
        elements = segment.field(ProgramStructs.MOVE_ROWS) * columns;
        scaleBytes = segment.field(ProgramStructs.MOVE_SCALE_BYTES);
        lineLength = isDense(Move.FROM) && isDense(Move.TO) ? columns : 1;
        long wireScales = segment.wire + Sizes.roundUp((long) segment.count * elements, Integer.BYTES);
        for (int unit = 0; unit < segment.count; unit++) {
            segment.locate(unit);
            long wireScale = wireScales + (long) unit * scaleBytes;
            for (int array = Move.FROM; array <= Move.SCALES; array++) {
                if (segment.isOnWire(array)) {
                    segment.at[array] = array == Move.SCALES ? wireScale : segment.wire + (long) unit * elements;
                }
            }
            long amax = segment.at[Move.AMAXES];
            switch (segment.kind) {
                case AMAX -> HostMemory.putInt(amax, Math.max(HostMemory.getInt(amax), measure()));
                case QUANTIZE -> quantize(segment.isOnWire(Move.AMAXES) ? measure() : HostMemory.getInt(amax));
                case PLACE -> place(wireScale);
                default -> dequantize();
            }
        }
    }

    private boolean isDense(int array) {
        boolean holdsValues = array == Move.TO ? segment.kind == Move.Kind.DEQUANTIZE : !segment.isOnWire(array);
        return segment.field(ProgramStructs.MOVE_COLUMN_STRIDES, array) == (holdsValues ? segment.type.bytes() : 1);
    }

    private long addressOf(int array, int element) {
        return segment.at[array]
                + element / columns * segment.field(ProgramStructs.MOVE_ROW_STRIDES, array)
                + element % columns * segment.field(ProgramStructs.MOVE_COLUMN_STRIDES, array);
    }

    private int measure() {
        int amax = 0;
        for (int element = 0; element < elements; element += lineLength) {
            FloatTypes.load(segment.type, addressOf(Move.FROM, element), line, lineLength);
            amax = Math.max(amax, Scaling.amaxOf(line, 0, lineLength));
        }
        return amax;
    }

    private void quantize(int amax) {
        boolean powerOfTwo = segment.field(ProgramStructs.MOVE_POWER_OF_TWO) != 0;
        line[0] = Scaling.scaleFor(amax, powerOfTwo);
        if (scaleBytes == 1) {
            FloatTypes.store(DType.E8M0, line, 1, segment.at[Move.SCALES]);
        } else {
            HostMemory.putFloat(segment.at[Move.SCALES], line[0]);
        }
        repeatScale();
        float multiplier = Scaling.multiplierFor(amax, powerOfTwo);
        for (int element = 0; element < elements; element += lineLength) {
            FloatTypes.load(segment.type, addressOf(Move.FROM, element), line, lineLength);
            for (int i = 0; i < lineLength; i++) {
                line[i] *= multiplier;
            }
            FloatTypes.store(DType.E4M3, line, lineLength, addressOf(Move.TO, element));
        }
    }

    private void repeatScale() {
        for (long copy = 1; copy < segment.field(ProgramStructs.MOVE_SCALE_COPIES); copy++) {
            HostMemory.copy(segment.at[Move.SCALES], segment.at[Move.SCALES] + copy * Integer.BYTES, scaleBytes);
        }
    }

    private void place(long scale) {
        HostMemory.copy(scale, segment.at[Move.SCALES], scaleBytes);
        repeatScale();
        for (int element = 0; element < elements; element += lineLength) {
            HostMemory.copy(addressOf(Move.FROM, element), addressOf(Move.TO, element), lineLength);
        }
    }

    private void dequantize() {
        FloatTypes.load(scaleBytes == 1 ? DType.E8M0 : DType.FP32, segment.at[Move.SCALES], line, 1);
        float scale = line[0];
        float max = FloatTypes.maxOf(segment.type);
        for (int element = 0; element < elements; element += lineLength) {
            FloatTypes.load(DType.E4M3, addressOf(Move.FROM, element), line, lineLength);
            for (int i = 0; i < lineLength; i++) {
                line[i] = Scaling.dequantize(line[i], scale, max);
            }
            FloatTypes.store(segment.type, line, lineLength, addressOf(Move.TO, element));
        }
    }
}
