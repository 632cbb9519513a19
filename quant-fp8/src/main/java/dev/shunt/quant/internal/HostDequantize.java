package dev.shunt.quant.internal;


import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import java.util.Arrays;

/** The host's twin of {@code quant/dequantize.cuh}. */
public final class HostDequantize {
    private static final int RUN = 2048;

    private final DType dtype;
    private final DType payloadType;
    private final Blocks blocks;
    private final float[] payload = new float[RUN];
    private final float[] scales = new float[RUN];
    private final float[] values = new float[RUN];
    private final float[] scale = new float[1];

    // Sums of squares, while an error is being measured.
    private double ofErrors;
    private double ofValues;

    public HostDequantize(DType dtype, DType payloadType, Blocks blocks) {
        this.dtype = dtype;
        this.payloadType = payloadType;
        this.blocks = blocks;
    }

    public void run(Matrices matrices) {
        walk(matrices, false);
    }

    /** Writes nothing, but compares the values with payload times scale.  */
    public RoundingError measure(Matrices matrices) {
        ofErrors = 0;
        ofValues = 0;
        walk(matrices, true);
        return new RoundingError(ofErrors, ofValues);
    }

    private void walk(Matrices matrices, boolean measuring) {
        for (int matrix = 0; matrix < matrices.count(); matrix++) {
            for (long top = 0; top < matrices.rows(); top += blocks.rows()) {
                for (long left = 0; left < matrices.columns(); left += RUN) {
                    walkStrip(matrices, matrix, (int) top, (int) left, measuring);
                }
            }
        }
    }

    private void walkStrip(Matrices matrices, int matrix, int top, int left, boolean measuring) {
        int count = Math.min(RUN, matrices.columns() - left);
        long stride = matrices.columnStride() * blocks.scaleType().bytes();
        long address = matrices.scaleOf(blocks, matrix, top, left);
        for (long from = -(left % blocks.columns()); from < count; from += blocks.columns()) {
            FloatTypes.load(blocks.scaleType(), address, scale, 1);
            Arrays.fill(scales, (int) Math.max(from, 0), (int) Math.min(from + blocks.columns(), count), scale[0]);
            address += stride;
        }
        for (int row = 0; row < Math.min(blocks.rows(), matrices.rows() - top); row++) {
            long index = matrices.indexOf(matrix, top + row, left);
            FloatTypes.load(payloadType, matrices.payload() + index, payload, count);
            if (measuring) {
                compare(count, matrices.values() + index * dtype.bytes());
            } else {
                write(count, matrices.values() + index * dtype.bytes());
            }
        }
    }

    private void write(int count, long address) {
        float max = FloatTypes.maxOf(dtype);
        for (int i = 0; i < count; i++) {
            values[i] = Scaling.dequantize(payload[i], scales[i], max);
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
