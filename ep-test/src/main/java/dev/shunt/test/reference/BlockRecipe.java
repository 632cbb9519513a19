package dev.shunt.test.reference;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Quantization of a matrix as the contract words it.
 *
 * @param given the caller's scale, for the two kinds that have one
 */
public record BlockRecipe(int rows, int columns, Scale scale, float given) {
    public BlockRecipe(int rows, int columns, Scale scale) {
        this(rows, columns, scale, 0);
    }

    public enum Scale {
        EXACT,
        POWER_OF_TWO,
        E8M0,
        PER_TOKEN,
        PER_TENSOR,
        NVFP4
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
        for (int block = 0; block < amaxes.length; block++) {
            scales[block] = scaleFor(amaxes[block]);
        }
        byte[] payload = new byte[values.length / valuesPerByte()];
        for (int i = 0; i < values.length; i++) {
            int code = codeOf(values[i], amaxes[blockOf[i]], scales[blockOf[i]]);
            payload[i / valuesPerByte()] |= (byte) (code << (i % valuesPerByte() * 4));
        }
        return new Result(payload, scales);
    }

    public int valuesPerByte() {
        return scale == Scale.NVFP4 ? 2 : 1;
    }

    private float scaleFor(float amax) {
        return switch (scale) {
            case EXACT -> clamped(amax) * (1f / 448f);
            case POWER_OF_TWO, E8M0 -> powerOfTwoFrom(clamped(amax) * (1f / 448f));
            case PER_TOKEN -> Math.max(finite(amax) / 448f, 1f / (448f * 512f));
            case PER_TENSOR -> given;
            case NVFP4 -> NarrowFloat.E4M3.decode(NarrowFloat.E4M3.encode(finite(given * amax) / 6f));
        };
    }

    private int codeOf(float value, float amax, float ofBlock) {
        return switch (scale) {
            case EXACT -> NarrowFloat.E4M3.encode(value * (448f / clamped(amax)));
            case PER_TOKEN -> NarrowFloat.E4M3.encode(value / ofBlock);
            case NVFP4 -> ofBlock > 0 ? NarrowFloat.E2M1.encode(value * given / ofBlock) : 0;
            default -> NarrowFloat.E4M3.encode(value * (1 / ofBlock));
        };
    }

    private static float clamped(float amax) {
        return Math.max(1e-4f, finite(amax));
    }

    private static float finite(float value) {
        return Float.isFinite(value) ? value : Float.NaN;
    }

    /** The bits of each value. */
    public int[] dequantize(Result quantized, int width, Element target) {
        int[] blockOf = blocksOf(quantized.payload.length * valuesPerByte(), width);
        int[] values = new int[blockOf.length];
        for (int i = 0; i < values.length; i++) {
            float ofBlock = quantized.scales[blockOf[i]];
            values[i] = target.encodeSaturating(
                    scale == Scale.NVFP4
                            ? NarrowFloat.E2M1.decode(quantized.payload[i / 2] >> (i % 2 * 4)) * ofBlock / given
                            : NarrowFloat.E4M3.decode(quantized.payload[i]) * ofBlock);
        }
        return values;
    }

    /** Scales as they are stored. */
    public byte[] bytesOf(float[] scales) {
        ByteBuffer bytes = ByteBuffer.allocate(
                        scales.length * (scale == Scale.E8M0 || scale == Scale.NVFP4 ? 1 : Float.BYTES))
                .order(ByteOrder.LITTLE_ENDIAN);
        for (float value : scales) {
            if (scale == Scale.E8M0) {
                bytes.put((byte) (Float.isNaN(value) ? 255 : Math.getExponent(value) + 127));
            } else if (scale == Scale.NVFP4) {
                bytes.put((byte) NarrowFloat.E4M3.encode(value));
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
