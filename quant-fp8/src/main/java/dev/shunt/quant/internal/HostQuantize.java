package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** The host's twin of the kernels that quantize. It works on strips: as many whole blocks as fit a run, or one. */
public final class HostQuantize {
    // Columns at a time, so that the arrays stay in L1.
    private static final int RUN = 2048;

    private final DType dtype;
    private final Blocks blocks;
    private final int stripColumns;
    private final float[] values = new float[RUN];
    private final int[] peaks = new int[RUN];
    private final float[] multipliers = new float[RUN];

    public HostQuantize(DType dtype, Blocks blocks) {
        this.dtype = dtype;
        this.blocks = blocks;
        stripColumns = Math.max(1, RUN / blocks.columns()) * blocks.columns();
    }

    public void run(Matrices matrices) {
        for (int matrix = 0; matrix < matrices.count(); matrix++) {
            for (long top = 0; top < matrices.rows(); top += blocks.rows()) {
                for (long left = 0; left < matrices.columns(); left += stripColumns) {
                    quantizeStrip(matrices, matrix, (int) top, (int) left);
                }
            }
        }
    }

    private void quantizeStrip(Matrices matrices, int matrix, int top, int left) {
        int rows = Math.min(blocks.rows(), matrices.rows() - top);
        int columns = Math.min(stripColumns, matrices.columns() - left);
        boolean staysLoaded = rows == 1 && columns <= RUN;

        for (int row = 0; row < rows; row++) {
            for (long done = 0; done < columns; done += RUN) {
                int count = (int) Math.min(RUN, columns - done);
                Floats.load(
                        dtype,
                        matrices.values() + (matrices.indexOf(matrix, top + row, left) + done) * dtype.bytes(),
                        values,
                        count);
                if (!staysLoaded) {
                    raisePeaks(count);
                }
            }
        }
        long scaleStride = matrices.columnStride() * blocks.scaleType().bytes();
        takeScales(Math.min(RUN, columns), staysLoaded, matrices.scaleOf(blocks, matrix, top, left), scaleStride);

        for (int row = 0; row < rows; row++) {
            for (long done = 0; done < columns; done += RUN) {
                int count = (int) Math.min(RUN, columns - done);
                long index = matrices.indexOf(matrix, top + row, left) + done;
                if (!staysLoaded) {
                    Floats.load(dtype, matrices.values() + index * dtype.bytes(), values, count);
                }
                encode(count, matrices.payload() + index);
            }
        }
    }

    private void raisePeaks(int count) {
        for (int i = 0; i < count; i++) {
            peaks[i] = Math.max(peaks[i], Scaling.peakOf(values[i]));
        }
    }

    /** Writes the strip's scales, and sets each column's multiplier. */
    private void takeScales(int columns, boolean fromValues, long firstScale, long stride) {
        int width = Math.min(blocks.columns(), columns);
        long address = firstScale;
        for (int from = 0; from < columns; from += width) {
            int to = Math.min(from + width, columns);
            int peak = fromValues ? Scaling.peakOf(values, from, to) : takePeak(from, to);
            Arrays.fill(multipliers, from, to, Scaling.multiplierFor(peak, blocks.powerOfTwo()));
            float scale = Scaling.scaleFor(peak, blocks.powerOfTwo());
            if (blocks.scaleType() == DType.E8M0) {
                HostMemory.viewOf(address).put(HostMemory.indexOf(address), (byte) Minifloat.toE8m0(scale));
            } else {
                HostMemory.putFloat(address, scale);
            }
            address += stride;
        }
    }

    private int takePeak(int from, int to) {
        int peak = 0;
        for (int i = from; i < to; i++) {
            peak = Math.max(peak, peaks[i]);
            peaks[i] = 0;
        }
        return peak;
    }

    private void encode(int count, long address) {
        ByteBuffer view = HostMemory.viewOf(address);
        int first = HostMemory.indexOf(address);
        for (int i = 0; i < count; i++) {
            view.put(first + i, Minifloat.toE4m3(values[i] * multipliers[i]));
        }
    }
}
