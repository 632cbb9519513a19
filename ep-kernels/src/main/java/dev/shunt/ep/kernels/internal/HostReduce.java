package dev.shunt.ep.kernels.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.quant.internal.RowCodec;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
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
    private final @Nullable RowCodec codec;
    private final Columns elements;
    private final ByteBuffer compressed;
    private final long[] rows;
    private final float[] weights;
    private final Kind[] kinds;
    private final float[] values;
    private final float[] share;
    private final float[] total;
    private final float[] zeros;
    private int terms;

    private enum Kind {
        PART,
        LAST_PART,
        SENT
    }

    public HostReduce(RowFormat format, int topK) {
        dtype = format.inputType();
        hidden = format.length();
        codec = format.codec();
        elements = dtype == DType.BF16 && codec == null ? new Bf16Planes(CHUNK) : new Columns.InOrder(dtype);
        compressed = ByteBuffer.allocate(codec == null ? 0 : format.wireBytes()).order(ByteOrder.LITTLE_ENDIAN);
        rows = new long[topK];
        weights = new float[topK];
        kinds = new Kind[topK];
        values = new float[codec == null ? CHUNK : hidden];
        share = new float[values.length];
        total = new float[values.length];
        zeros = new float[values.length];
    }

    /** A row of the experts' output. */
    public void add(long row, float weight) {
        rows[terms] = row;
        weights[terms] = weight;
        kinds[terms++] = Kind.PART;
    }

    public void endShare() {
        kinds[terms - 1] = Kind.LAST_PART;
    }

    /** A whole share, or a node's sum, that is on the wire. */
    public void addSent(long row) {
        rows[terms] = row;
        kinds[terms++] = Kind.SENT;
    }

    /** Puts the share that has not been ended on the wire. */
    public void sendShare(long destination) {
        finish(share, destination, codec);
    }

    /** Puts the sum of the shares on the wire. */
    public void sendSum(long destination) {
        finish(total, destination, codec);
    }

    /** Writes the sum of the shares as a token. */
    public void sumInto(long destination) {
        finish(total, destination, null);
    }

    private void finish(float[] result, long destination, @Nullable RowCodec encoding) {
        for (int first = 0; first < hidden; first += values.length) {
            int columns = Math.min(values.length, hidden - first);
            long offset = (long) first * dtype.bytes();
            for (int term = 0; term < terms; term++) {
                addTerm(term, offset, columns);
            }
            if (encoding == null) {
                elements.store(result, columns, destination + offset);
            } else {
                elements.round(result, columns);
                encoding.encode(result, HostMemory.viewOf(destination), HostMemory.indexOf(destination));
            }
            clear(result, columns);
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
            addToTotal(values, elements.widthOf(columns));
            return;
        }
        accumulate(weights[term], elements.widthOf(columns));
        if (kinds[term] == Kind.LAST_PART) {
            takeShare(columns);
        }
    }

    private void accumulate(float weight, int columns) {
        for (int i = 0; i < columns; i++) {
            share[i] = Math.fma(weight, values[i], share[i]);
        }
    }

    private void takeShare(int columns) {
        elements.round(share, columns);
        if (codec != null) {
            codec.encode(share, compressed, 0);
            codec.decode(compressed, 0, dtype, share);
        }
        addToTotal(share, elements.widthOf(columns));
        clear(share, columns);
    }

    // Several times faster than Arrays.fill.
    private void clear(float[] sums, int columns) {
        System.arraycopy(zeros, 0, sums, 0, elements.widthOf(columns));
    }

    private void addToTotal(float[] part, int columns) {
        for (int i = 0; i < columns; i++) {
            total[i] += part[i];
        }
    }
}
