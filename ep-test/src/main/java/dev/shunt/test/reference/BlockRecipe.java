package dev.shunt.test.reference;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Quantization of a matrix as the contract words it. */
public record BlockRecipe(int rows, int columns, Scale scale) {
    public enum Scale {
        EXACT,
        POWER_OF_TWO,
        E8M0
    }

    /** A row-major payload, and the values of its row-major scales. */
    @SuppressWarnings("ArrayRecordComponent") // never compared
    public record Result(byte[] payload, float[] scales) {}

    public int scalesDown(int height) {
        return (int) ((height - 1L + rows) / rows);
    }

    public int scalesAcross(int width) {
        return (int) ((width - 1L + columns) / columns);
    }

    public Result quantize(float[] values, int width) {
        float[] amaxes = new float[scalesDown(values.length / width) * scalesAcross(width)];
        int[] blockOf = blocksOf(values.length, width);
        for (int i = 0; i < values.length; i++) {
            amaxes[blockOf[i]] = Math.max(amaxes[blockOf[i]], Math.abs(values[i]));
        }
        float[] scales = new float[amaxes.length];
        float[] multipliers = new float[amaxes.length];
        for (int block = 0; block < amaxes.length; block++) {
            float amax = Float.isFinite(amaxes[block]) ? Math.max(1e-4f, amaxes[block]) : Float.NaN;
            scales[block] = scale == Scale.EXACT ? amax * (1f / 448f) : powerOfTwoFrom(amax * (1f / 448f));
            multipliers[block] = scale == Scale.EXACT ? 448f / amax : 1 / scales[block];
        }
        byte[] payload = new byte[values.length];
        for (int i = 0; i < values.length; i++) {
            payload[i] = (byte) NarrowFloat.E4M3.encode(values[i] * multipliers[blockOf[i]]);
        }
        return new Result(payload, scales);
    }

    /** The bits of each value. */
    public int[] dequantize(Result quantized, int width, Element target) {
        int[] blockOf = blocksOf(quantized.payload.length, width);
        int[] values = new int[blockOf.length];
        for (int i = 0; i < values.length; i++) {
            values[i] = target.encodeSaturating(
                    NarrowFloat.E4M3.decode(quantized.payload[i]) * quantized.scales[blockOf[i]]);
        }
        return values;
    }

    /** Scales as they are stored. */
    public byte[] bytesOf(float[] scales) {
        ByteBuffer bytes = ByteBuffer.allocate(scales.length * (scale == Scale.E8M0 ? 1 : Float.BYTES))
                .order(ByteOrder.LITTLE_ENDIAN);
        for (float value : scales) {
            if (scale == Scale.E8M0) {
                bytes.put((byte) (Float.isNaN(value) ? 255 : Math.getExponent(value) + 127));
            } else {
                bytes.putInt(Float.floatToIntBits(value));
            }
        }
        return bytes.array();
    }

    /** The block of each element. */
    private int[] blocksOf(int elements, int width) {
        int[] blocks = new int[elements];
        for (int i = 0; i < elements; i++) {
            blocks[i] = i < width ? i / columns : blocks[i - width];
        }
        for (int row = 0; row < elements / width; row++) {
            int above = row / rows * scalesAcross(width);
            for (int i = row * width; i < (row + 1) * width; i++) {
                blocks[i] += above;
            }
        }
        return blocks;
    }

    private static float powerOfTwoFrom(float value) {
        float below = Math.scalb(1f, Math.getExponent(value));
        return Float.isNaN(value) || below == value ? value : 2 * below;
    }
}
