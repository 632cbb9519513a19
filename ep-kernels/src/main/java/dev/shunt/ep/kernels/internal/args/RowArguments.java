package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ScaleShapes;
import java.nio.ByteBuffer;

/** The tensors whose rows an operation moves, as a field of a kernel's arguments. See {@code ep/row_arguments.cuh}. */
public final class RowArguments {
    private static final StructLayout SCALES = new StructLayout("shunt::ep::Scales");
    private static final int BASE = SCALES.int64("base");
    private static final int GROUP_ROWS = SCALES.int32("groupRows");
    private static final int GROUP_STRIDE = SCALES.int32("groupStride");
    private static final int ROW_STRIDE = SCALES.int32("rowStride");
    private static final int COLUMN_STRIDE = SCALES.int32("columnStride");

    private static final StructLayout STRUCT = new StructLayout("shunt::ep::RowArguments");
    private static final int INPUT = STRUCT.int64("input");
    private static final int OUTPUT = STRUCT.int64("output");
    private static final int INPUT_SCALES = STRUCT.struct("inputScales", SCALES);
    private static final int OUTPUT_SCALES = STRUCT.struct("outputScales", SCALES);

    private final int offset;
    private final Scales inputScales;
    private final Scales outputScales;

    /** Adds the field to {@code arguments}. */
    public RowArguments(StructLayout arguments) {
        offset = arguments.struct("tensors", STRUCT);
        inputScales = new Scales(offset + INPUT_SCALES);
        outputScales = new Scales(offset + OUTPUT_SCALES);
    }

    /** Where a caller's tensor of scales is described. */
    public record Scales(int offset) {
        /** {@code groupRows} is the rows of each matrix, if the tensor is a stack of them. */
        public void set(ByteBuffer arguments, Tensor scales, ScaleLayout layout, int groupRows) {
            arguments
                    .putLong(offset + BASE, scales.address())
                    .putInt(offset + GROUP_ROWS, groupRows)
                    .putInt(offset + GROUP_STRIDE, (int) ScaleShapes.matrixStride(scales))
                    .putInt(offset + ROW_STRIDE, (int) ScaleShapes.rowStride(scales, layout))
                    .putInt(offset + COLUMN_STRIDE, (int) ScaleShapes.columnStride(scales, layout));
        }

        /** The address of a row's first scale. */
        public long firstOf(ByteBuffer arguments, int row, int scaleBytes) {
            int groupRows = arguments.getInt(offset + GROUP_ROWS);
            long index = row / groupRows * unsigned(arguments, GROUP_STRIDE)
                    + row % groupRows * unsigned(arguments, ROW_STRIDE);
            return arguments.getLong(offset + BASE) + index * scaleBytes;
        }

        /** In elements. */
        public long columnStride(ByteBuffer arguments) {
            return unsigned(arguments, COLUMN_STRIDE);
        }

        private long unsigned(ByteBuffer arguments, int field) {
            return Integer.toUnsignedLong(arguments.getInt(offset + field));
        }
    }

    public void set(ByteBuffer arguments, Tensor input, Tensor output) {
        arguments.putLong(offset + INPUT, input.address()).putLong(offset + OUTPUT, output.address());
    }

    public long input(ByteBuffer arguments) {
        return arguments.getLong(offset + INPUT);
    }

    public long output(ByteBuffer arguments) {
        return arguments.getLong(offset + OUTPUT);
    }

    public Scales inputScales() {
        return inputScales;
    }

    public Scales outputScales() {
        return outputScales;
    }
}
