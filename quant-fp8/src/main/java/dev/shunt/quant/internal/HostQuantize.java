package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import java.util.Arrays;
import java.util.function.Consumer;

/**
 * The host kernel for {@link BlockFormat.Rule#BLOCKS}. It works on strips: as many whole blocks as fit a run, or one.
 */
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

    private HostQuantize(DType dtype, BlockFormat blocks) {
        this.dtype = dtype;
        this.blocks = blocks;
        stripColumns = Math.max(1, RUN / blocks.columns()) * blocks.columns();
        planes = blocks.columns() % 2 == 0 || blocks.columns() >= RUN ? 1 : 2;
        amaxes = new int[2][FloatRun.PAIRS];
        multipliers = new float[2][FloatRun.PAIRS];
        amaxes[1] = amaxes[planes - 1];
        multipliers[1] = multipliers[planes - 1];
    }

    /** The host kernel that quantizes by any rule. */
    public static Consumer<Matrices> of(DType dtype, BlockFormat blocks) {
        return blocks.rule() == BlockFormat.Rule.BLOCKS
                ? new HostQuantize(dtype, blocks)::run
                : new HostRowQuantize(dtype, blocks)::run;
    }

    private void run(Matrices matrices) {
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
        int blockCount = takeAmaxes(Math.min(RUN, columns));
        for (int block = 0; block < blockCount; block++) {
            int bits = Float.floatToRawIntBits(Scaling.scaleFor(blockAmaxes[block], blocks.powerOfTwo()));
            matrices.storeScale(
                    blocks,
                    matrix,
                    top,
                    left + block * blocks.columns(),
                    blocks.scaleType() == DType.E8M0 ? bits >>> 23 : bits);
        }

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

    /** Finds the amax of each of the strip's blocks, and sets each column's multiplier. Returns how many there are. */
    private int takeAmaxes(int columns) {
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
        return count;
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
