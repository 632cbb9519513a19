package dev.shunt.ep.kernels.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.ep.config.EpConfig;
import java.util.Arrays;

/** Sums rows with combine's rounding, as {@code ep/reduce.cuh} does. Name a row's terms, then call {@link #sumInto}. */
public final class HostReduce {
    // Columns summed at a time: both sums stay in L1.
    private static final int CHUNK = 2048;

    private final DType dtype;
    private final int hidden;
    private final long[] rows;
    private final float[] weights;
    private final boolean[] endsShare;
    private final float[] values = new float[CHUNK];
    private final float[] share = new float[CHUNK];
    private final float[] total = new float[CHUNK];
    private int terms;

    public HostReduce(EpConfig config) {
        dtype = config.dtype();
        hidden = config.hidden();
        rows = new long[config.topK()];
        weights = new float[config.topK()];
        endsShare = new boolean[config.topK()];
    }

    public void add(long row, float weight) {
        rows[terms] = row;
        weights[terms] = weight;
        endsShare[terms++] = false;
    }

    public void endShare() {
        endsShare[terms - 1] = true;
    }

    public void sumInto(long destination) {
        for (int first = 0; first < hidden; first += CHUNK) {
            int columns = Math.min(CHUNK, hidden - first);
            long offset = (long) first * dtype.bytes();
            Arrays.fill(total, 0, columns, 0);
            for (int term = 0; term < terms; term++) {
                Floats.load(dtype, rows[term] + offset, values, columns);
                accumulate(weights[term], columns);
                if (endsShare[term]) {
                    takeShare(columns);
                }
            }
            Floats.store(dtype, total, columns, destination + offset);
        }
        terms = 0;
    }

    private void accumulate(float weight, int columns) {
        for (int i = 0; i < columns; i++) {
            share[i] = Math.fma(weight, values[i], share[i]);
        }
    }

    private void takeShare(int columns) {
        Floats.round(dtype, share, columns);
        for (int i = 0; i < columns; i++) {
            total[i] += share[i];
            share[i] = 0;
        }
    }
}
