package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import java.util.Arrays;

/** The host kernel of {@code quant/dequantize.cuh}. */
public final class HostDequantize {
    private static final int RUN = 2048;

    private final DType dtype;
    private final DType payloadType;
    private final BlockFormat blocks;
    private final float[] payload = new float[RUN];
    private final float[] scales = new float[RUN];
    private final float[] values = new float[RUN];
    private final float[] scale = new float[1];

    // Sums of squares, while an error is being measured.
    private double ofErrors;
    private double ofValues;

    public HostDequantize(DType dtype, DType payloadType, BlockFormat blocks) {
        this.dtype = dtype;
        this.payloadType = payloadType;
        this.blocks = blocks;
    }

    public void run(Matrices matrices) {
        walk(matrices, 1, false);
    }

    /** Writes nothing, but compares the values of every {@code step}th row with payload times scale. */
    public RoundingError measure(Matrices matrices, int step) {
        ofErrors = 0;
        ofValues = 0;
        walk(matrices, step, true);
        return new RoundingError(ofErrors, ofValues);
    }

    /** Whether any block's scale is NaN. The scales must be row-major. */
    public boolean hasNanScale(Matrices matrices) {
        long first = matrices.scaleOf(blocks, 0, 0, 0);
        int size = blocks.scaleType().bytes();
        long count = (matrices.scaleOf(blocks, matrices.count(), 0, 0) - first) / size;
        for (long done = 0; done < count; done += RUN) {
            int length = (int) Math.min(RUN, count - done);
            FloatTypes.load(blocks.scaleType(), first + done * size, scales, length);
            if (Float.isNaN(Float.intBitsToFloat(Scaling.amaxOf(scales, 0, length)))) {
                return true;
            }
        }
        return false;
    }

    private void walk(Matrices matrices, int step, boolean measuring) {
        for (int matrix = 0; matrix < matrices.count(); matrix++) {
            for (int left = 0; left < matrices.columns(); left += RUN) {
                walkStrip(matrices, matrix, left, step, measuring);
            }
        }
    }

    private void walkStrip(Matrices matrices, int matrix, int left, int step, boolean measuring) {
        int count = Math.min(RUN, matrices.columns() - left);
        for (int row = 0; row < matrices.rows(); row += step) {
            if (row % blocks.rows() < step) {
                spreadScales(matrices, matrix, row, left, count);
            }
            long index = matrices.indexOf(matrix, row, left);
            FloatTypes.load(payloadType, matrices.payload() + index / blocks.valuesPerByte(), payload, count);
            if (measuring) {
                compare(count, matrices.values() + index * dtype.bytes());
            } else {
                write(count, matrices.values() + index * dtype.bytes());
            }
        }
    }

    /** Gives each column of a strip its scale. */
    private void spreadScales(Matrices matrices, int matrix, int row, int left, int count) {
        for (long from = -(left % blocks.columns()); from < count; from += blocks.columns()) {
            FloatTypes.load(blocks.scaleType(), matrices.scaleOf(blocks, matrix, row, (int) (left + from)), scale, 1);
            Arrays.fill(scales, (int) Math.max(from, 0), (int) Math.min(from + blocks.columns(), count), scale[0]);
        }
    }

    private void write(int count, long address) {
        float max = FloatTypes.maxOf(dtype);
        boolean relative = blocks.rule() == BlockFormat.Rule.NVFP4;
        for (int i = 0; i < count; i++) {
            values[i] = relative
                    ? Scaling.saturate(payload[i] * scales[i] / blocks.givenScale(), max)
                    : Scaling.dequantize(payload[i], scales[i], max);
        }
        Floats.store(dtype, values, count, address);
    }

    private void compare(int count, long address) {
        Floats.load(dtype, address, values, count);
        double errors = 0;
        double squares = 0;
        for (int i = 0; i < count; i++) {
            double value = values[i];
            double error = (double) payload[i] * scales[i] - value;
            errors += error * error;
            squares += value * value;
        }
        ofErrors += errors;
        ofValues += squares;
    }
}
