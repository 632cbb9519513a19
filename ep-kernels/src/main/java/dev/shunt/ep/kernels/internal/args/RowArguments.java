package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.ScaleShapes;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.Stream;

/** The tensors whose rows an operation moves, as a field of a kernel's arguments. See {@code ep/row_arguments.cuh}. */
public final class RowArguments {
    public static final int MOST_ADDENDS = 2;
    public static final List<Fact> FACTS = Stream.concat(
                    ScaleShapes.FACTS.stream(), Stream.of(new Fact("shunt::ep::kMaxAddends", MOST_ADDENDS)))
            .toList();

    private static final StructLayout SCALES = new StructLayout("shunt::ep::Scales");
    private static final int BASE = SCALES.int64("base");
    private static final int GROUP_ROWS = SCALES.int32("groupRows");
    private static final int GROUP_STRIDE = SCALES.int32("groupStride");
    private static final int ROW_STRIDE = SCALES.int32("rowStride");
    private static final int COLUMN_STRIDE = SCALES.int32("columnStride");
    private static final int TILING = SCALES.int32("tiling");

    private static final StructLayout STRUCT = new StructLayout("shunt::ep::RowArguments");
    private static final int INPUT = STRUCT.int64("input");
    private static final int OUTPUT = STRUCT.int64("output");
    private static final int INPUT_STRIDE = STRUCT.int32("inputStride");
    private static final int GIVEN_SCALE = STRUCT.int32("givenScale");
    private static final int INPUT_SCALES = STRUCT.struct("inputScales", SCALES);
    private static final int OUTPUT_SCALES = STRUCT.struct("outputScales", SCALES);
    private static final int ADDENDS = STRUCT.int64("epilogue.addends[0]");
    private static final int SECOND_ADDEND = STRUCT.int64("epilogue.addends[1]");
    private static final int WIDENED_ADDENDS = STRUCT.int32("epilogue.widenedAddends");
    private static final int WIDENED_OUTPUT = STRUCT.int32("epilogue.widenedOutput");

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
                    .putInt(offset + GROUP_STRIDE, (int) ScaleShapes.matrixStride(scales, layout))
                    .putInt(offset + ROW_STRIDE, (int) ScaleShapes.rowStride(scales, layout))
                    .putInt(offset + COLUMN_STRIDE, (int) ScaleShapes.columnStride(scales, layout))
                    .putInt(offset + TILING, ScaleShapes.tilingOf(layout));
        }

        /** The address of a row's first scale. */
        public long firstOf(ByteBuffer arguments, int row, int scaleBytes) {
            int groupRows = arguments.getInt(offset + GROUP_ROWS);
            long index = row / groupRows * unsigned(arguments, GROUP_STRIDE)
                    + ScaleShapes.rowOffset(tiling(arguments), row % groupRows, unsigned(arguments, ROW_STRIDE));
            return arguments.getLong(offset + BASE) + index * scaleBytes;
        }

        /** In elements. */
        public long columnStride(ByteBuffer arguments) {
            return unsigned(arguments, COLUMN_STRIDE);
        }

        public int tiling(ByteBuffer arguments) {
            return arguments.getInt(offset + TILING);
        }

        private long unsigned(ByteBuffer arguments, int field) {
            return Integer.toUnsignedLong(arguments.getInt(offset + field));
        }
    }

    public void set(ByteBuffer arguments, Tensor input, Tensor output) {
        arguments.putLong(offset + INPUT, input.address()).putLong(offset + OUTPUT, output.address());
    }

    /** Writes what stays the same from call to call. */
    public void bind(ByteBuffer arguments, Geometry geometry) {
        arguments.putFloat(
                offset + GIVEN_SCALE,
                geometry.handle().dispatchRecipe().flatMap(Recipe::givenScale).orElse(0f));
    }

    void setInputStride(ByteBuffer arguments, int bytes) {
        arguments.putInt(offset + INPUT_STRIDE, bytes);
    }

    void setEpilogue(ByteBuffer arguments, List<Tensor> addends, Tensor output) {
        int widened = 0;
        for (int i = 0; i < MOST_ADDENDS; i++) {
            arguments.putLong(
                    addendField(i), i < addends.size() ? addends.get(i).address() : 0);
            widened |= i < addends.size() && addends.get(i).dtype() == DType.FP32 ? 1 << i : 0;
        }
        arguments
                .putInt(offset + WIDENED_ADDENDS, widened)
                .putInt(offset + WIDENED_OUTPUT, output.dtype() == DType.FP32 ? 1 : 0);
    }

    /** The address of one, or 0. */
    public long addend(ByteBuffer arguments, int index) {
        return arguments.getLong(addendField(index));
    }

    public DType addendType(ByteBuffer arguments, int index, DType ofTokens) {
        return ((arguments.getInt(offset + WIDENED_ADDENDS) >>> index) & 1) == 0 ? ofTokens : DType.FP32;
    }

    public DType outputType(ByteBuffer arguments, DType ofTokens) {
        return arguments.getInt(offset + WIDENED_OUTPUT) == 0 ? ofTokens : DType.FP32;
    }

    private int addendField(int index) {
        return offset + (index == 0 ? ADDENDS : SECOND_ADDEND);
    }

    /** The address of one of dispatch's tokens. */
    public long token(ByteBuffer arguments, int token) {
        return input(arguments) + (long) token * arguments.getInt(offset + INPUT_STRIDE);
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
