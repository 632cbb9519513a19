package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;

/** The host kernel for the rules of {@code quant/formats.cuh} whose blocks are always of one row. */
final class HostRowQuantize {
    private static final int RUN = 2048;
    private static final float LEAST_TOKEN_SCALE = 1f / (Scaling.MAX_E4M3 * 512);

    private final DType dtype;
    private final BlockFormat blocks;
    private final float[] values = new float[RUN];

    HostRowQuantize(DType dtype, BlockFormat blocks) {
        this.dtype = dtype;
        this.blocks = blocks;
    }

    void run(Matrices matrices) {
        for (int matrix = 0; matrix < matrices.count(); matrix++) {
            for (int row = 0; row < matrices.rows(); row++) {
                if (blocks.rule() == BlockFormat.Rule.NVFP4) {
                    toNvfp4(matrices, matrix, row);
                } else {
                    toFp8(matrices, matrix, row);
                }
            }
        }
    }

    private void toFp8(Matrices matrices, int matrix, int row) {
        boolean perToken = blocks.rule() == BlockFormat.Rule.PER_TOKEN;
        float scale = perToken ? scaleOfToken(matrices, matrix, row) : blocks.givenScale();
        float reciprocal = 1 / scale;
        matrices.storeScale(blocks, matrix, row, 0, Float.floatToIntBits(scale));
        for (int left = 0; left < matrices.columns(); left += RUN) {
            int count = load(matrices, matrix, row, left);
            for (int i = 0; i < count; i++) {
                values[i] = perToken ? values[i] / scale : values[i] * reciprocal;
            }
            FloatTypes.store(DType.E4M3, values, count, matrices.payload() + matrices.indexOf(matrix, row, left));
        }
    }

    private float scaleOfToken(Matrices matrices, int matrix, int row) {
        int bits = 0;
        for (int left = 0; left < matrices.columns(); left += RUN) {
            bits = Math.max(bits, Scaling.amaxOf(values, 0, load(matrices, matrix, row, left)));
        }
        float amax = Float.intBitsToFloat(bits);
        return Float.isFinite(amax) ? Math.max(amax / Scaling.MAX_E4M3, LEAST_TOKEN_SCALE) : Float.NaN;
    }

    private void toNvfp4(Matrices matrices, int matrix, int row) {
        for (int left = 0; left < matrices.columns(); left += RUN) {
            int count = load(matrices, matrix, row, left);
            for (int from = 0; from < count; from += blocks.columns()) {
                int to = Math.min(from + blocks.columns(), count);
                byte stored = Scaling.nvfp4ScaleFor(Scaling.amaxOf(values, from, to), blocks.givenScale());
                matrices.storeScale(blocks, matrix, row, left + from, stored);
                float scale = Minifloat.E4M3.decode(stored);
                for (int i = from; i < to; i++) {
                    values[i] = Scaling.nvfp4Scaled(values[i], blocks.givenScale(), scale);
                }
            }
            FloatTypes.store(DType.FP4X2, values, count, matrices.payload() + matrices.indexOf(matrix, row, left) / 2);
        }
    }

    /** Returns how many values it has read. */
    private int load(Matrices matrices, int matrix, int row, int left) {
        int count = Math.min(RUN, matrices.columns() - left);
        Floats.load(dtype, matrices.values() + matrices.indexOf(matrix, row, left) * dtype.bytes(), values, count);
        return count;
    }
}
