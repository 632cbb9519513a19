package dev.shunt.ep.kernels.internal.host;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.shape.RowFormat;
import dev.shunt.quant.internal.RowCodec;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Sums rows with combine's rounding, as {@code ep/reduce.cuh} and {@code ep/compressing_reduce.cuh} do. Name a row's
 * terms, and then say where their sum goes.
 */
public final class HostReduce {
    // Columns summed at a time: both sums stay in L1. A codec needs whole rows.
    private static final int CHUNK = 2048;

    private final DType dtype;
    private final int hidden;
    private final boolean extended;
    private final @Nullable RowCodec codec;
    private final Columns elements;
    private final ByteBuffer compressed;
    private final long[] rows;
    private final float[] weights;
    private final Kind[] kinds;
    private final float[] values;
    private final Sum partial;
    private final Sum total;
    private int terms;

    private enum Kind {
        PART,
        LAST_PART,
        SENT
    }

    /** Only one that is {@code extended} can run an epilogue. */
    public HostReduce(RowFormat format, int topK, boolean extended) {
        this.extended = extended;
        dtype = format.inputType();
        hidden = format.length();
        codec = format.codec();
        elements =
                dtype == DType.BF16 && codec == null && !extended ? new Bf16Planes(CHUNK) : new Columns.InOrder(dtype);
        compressed = ByteBuffer.allocate(codec == null ? 0 : format.wireBytes()).order(ByteOrder.LITTLE_ENDIAN);
        rows = new long[topK];
        weights = new float[topK];
        kinds = new Kind[topK];
        values = new float[codec == null ? CHUNK : hidden];
        partial = new Sum(values.length);
        total = new Sum(values.length);
    }

    /** A row of the experts' output. */
    public void add(long row, float weight) {
        rows[terms] = row;
        weights[terms] = weight;
        kinds[terms++] = Kind.PART;
    }

    public void endPartial() {
        kinds[terms - 1] = Kind.LAST_PART;
    }

    /** A whole partial sum, or a node's sum, that is on the wire. */
    public void addSent(long row) {
        rows[terms] = row;
        kinds[terms++] = Kind.SENT;
    }

    /** Forgets the terms that have been named. */
    public void discard() {
        terms = 0;
    }

    /** Puts the partial sum that has not been ended on the wire. */
    public void sendPartial(long destination) {
        finish(partial, destination, codec);
    }

    /** Puts the sum of the partial sums on the wire. */
    public void sendSum(long destination) {
        finish(total, destination, codec);
    }

    /** Writes the sum of the partial sums as a token of the output. */
    public void sumInto(RowArguments tensors, ByteBuffer arguments, int token) {
        if (!extended) {
            finish(total, tensors.output(arguments) + (long) token * hidden * dtype.bytes(), null);
            return;
        }
        for (int first = 0; first < hidden; first += values.length) {
            int columns = Math.min(values.length, hidden - first);
            runEpilogue(tensors, arguments, sumOf(total, first, columns), (long) token * hidden + first, columns);
        }
        terms = 0;
    }

    private void runEpilogue(RowArguments tensors, ByteBuffer arguments, float[] sums, long index, int columns) {
        for (int addend = 0; addend < RowArguments.MOST_ADDENDS && tensors.addend(arguments, addend) != 0; addend++) {
            DType type = tensors.addendType(arguments, addend, dtype);
            Floats.load(type, tensors.addend(arguments, addend) + index * type.bytes(), values, columns);
            Sum.accumulate(1, values, sums, columns);
        }
        DType type = tensors.outputType(arguments, dtype);
        Floats.store(type, sums, columns, tensors.output(arguments) + index * type.bytes());
    }

    private float[] sumOf(Sum sum, int first, int columns) {
        for (int term = 0; term < terms; term++) {
            addTerm(term, (long) first * dtype.bytes(), columns);
        }
        return sum.take();
    }

    private void finish(Sum sum, long destination, @Nullable RowCodec encoding) {
        for (int first = 0; first < hidden; first += values.length) {
            int columns = Math.min(values.length, hidden - first);
            long offset = (long) first * dtype.bytes();
            float[] result = sumOf(sum, first, columns);
            if (encoding == null) {
                elements.store(result, columns, destination + offset);
            } else {
                elements.round(result, columns);
                encoding.encode(result, HostMemory.viewOf(destination), HostMemory.indexOf(destination));
            }
        }
        terms = 0;
    }

    private void addTerm(int term, long offset, int columns) {
        if (kinds[term] == Kind.SENT && codec != null) {
            codec.decode(HostMemory.viewOf(rows[term]), HostMemory.indexOf(rows[term]), dtype, values);
        } else {
            elements.load(rows[term] + offset, values, columns);
        }
        if (kinds[term] == Kind.SENT) {
            total.add(1, values, elements.widthOf(columns));
            return;
        }
        partial.add(weights[term], values, elements.widthOf(columns));
        if (kinds[term] == Kind.LAST_PART) {
            takePartial(columns);
        }
    }

    private void takePartial(int columns) {
        float[] rounded = partial.take();
        elements.round(rounded, columns);
        if (codec != null) {
            codec.encode(rounded, compressed, 0);
            codec.decode(compressed, 0, dtype, rounded);
        }
        total.add(1, rounded, elements.widthOf(columns));
    }

    /** A weighted sum that starts from zero with no pass to clear it. */
    private static final class Sum {
        private final float[] values;
        private boolean empty = true;

        Sum(int width) {
            values = new float[width];
        }

        void add(float weight, float[] term, int width) {
            if (empty) {
                start(weight, term, values, width);
            } else {
                accumulate(weight, term, values, width);
            }
            empty = false;
        }

        /** The next term starts a new sum. */
        float[] take() {
            if (empty) {
                Arrays.fill(values, 0);
            }
            empty = true;
            return values;
        }

        // Not a product: adding to zero turns -0 into 0.
        private static void start(float weight, float[] term, float[] sums, int width) {
            for (int i = 0; i < width; i++) {
                sums[i] = Math.fma(weight, term[i], 0);
            }
        }

        private static void accumulate(float weight, float[] term, float[] sums, int width) {
            for (int i = 0; i < width; i++) {
                sums[i] = Math.fma(weight, term[i], sums[i]);
            }
        }
    }
}
