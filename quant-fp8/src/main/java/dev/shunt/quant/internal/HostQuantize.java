package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.HostMemory;
import java.util.Arrays;

/** The host kernel of the kernels that quantize. It works on strips: as many whole blocks as fit a run, or one. */
public final class HostQuantize {
    private static final int RUN = FloatRun.LENGTH;

    private final DType dtype;
    private final BlockFormat blocks;
    private final int stripColumns;
    private final FloatRun values = new FloatRun();
    private final int[] blockAmaxes = new int[RUN];

    // Of each column, in the planes of the run. Where both of a pair are in one block, they share a plane.
    private final int planes;
    private final int[][] amaxes;
    private final float[][] multipliers;

    public HostQuantize(DType dtype, BlockFormat blocks) {
        this.dtype = dtype;
        this.blocks = blocks;
        stripColumns = Math.max(1, RUN / blocks.columns()) * blocks.columns();
        planes = blocks.columns() % 2 == 0 || blocks.columns() >= RUN ? 1 : 2;
        amaxes = new int[2][FloatRun.PAIRS];
        multipliers = new float[2][FloatRun.PAIRS];
        amaxes[1] = amaxes[planes - 1];
        multipliers[1] = multipliers[planes - 1];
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
                long index = matrices.indexOf(matrix, top + row, left) + done;
                values.load(dtype, matrices.values() + index * dtype.bytes(), count);
                values.raise(amaxes);
            }
        }
        long scaleStride = matrices.columnStride() * blocks.scaleType().bytes();
        takeScales(Math.min(RUN, columns), matrices.scaleOf(blocks, matrix, top, left), scaleStride);

        for (int row = 0; row < rows; row++) {
            for (long done = 0; done < columns; done += RUN) {
                int count = (int) Math.min(RUN, columns - done);
                long index = matrices.indexOf(matrix, top + row, left) + done;
                if (!staysLoaded) {
                    values.load(dtype, matrices.values() + index * dtype.bytes(), count);
                }
                values.storeE4m3(multipliers, matrices.payload() + index);
            }
        }
    }

    /** Writes the strip's scales, and sets each column's multiplier. */
    private void takeScales(int columns, long firstScale, long stride) {
        int width = Math.min(blocks.columns(), columns);
        int count = (columns + width - 1) / width;
        for (int block = 0; block < count; block++) {
            int from = block * width;
            int to = Math.min(from + width, columns);
            int even = maxOf(amaxes[0], indexIn(0, from), indexIn(0, to));
            blockAmaxes[block] =
                    planes == 1 ? even : Math.max(even, maxOf(amaxes[1], indexIn(1, from), indexIn(1, to)));
        }
        for (int plane = 0; plane < planes; plane++) {
            Arrays.fill(amaxes[plane], 0, indexIn(0, columns), 0);
            for (int block = 0; block < count; block++) {
                int from = block * width;
                float multiplier = Scaling.multiplierFor(blockAmaxes[block], blocks.powerOfTwo());
                Arrays.fill(
                        multipliers[plane],
                        indexIn(plane, from),
                        indexIn(plane, Math.min(from + width, columns)),
                        multiplier);
            }
        }
        for (int block = 0; block < count; block++) {
            writeScale(firstScale + block * stride, Scaling.scaleFor(blockAmaxes[block], blocks.powerOfTwo()));
        }
    }

    private void writeScale(long address, float scale) {
        if (blocks.scaleType() == DType.E8M0) {
            HostMemory.viewOf(address).put(HostMemory.indexOf(address), (byte) (Float.floatToRawIntBits(scale) >>> 23));
        } else {
            HostMemory.putFloat(address, scale);
        }
    }

    /** How many of the columns before this one are in a plane. */
    private static int indexIn(int plane, int column) {
        return (column + 1 - plane) >> 1;
    }

    private static int maxOf(int[] amaxes, int from, int to) {
        int max = 0;
        for (int i = from; i < to; i++) {
            max = Math.max(max, amaxes[i]);
        }
        return max;
    }
}
