package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.host.Floats;
import java.nio.ByteBuffer;

/**
 * The two ways in which combine compresses a row, as {@code quant/codecs.cuh} does.
 *
 * <pre>
 * | payload | scales | factor, if any |      each padded to 16 bytes
 * </pre>
 */
public enum RowCodec {
    FP8("shunt::quant::Fp8Codec", 128),
    NVFP4("shunt::quant::Nvfp4Codec", 16);

    private static final float MAX_E2M1 = 6;
    private static final int PART_BYTES = 16;

    private final String cppName;
    private final int block;

    RowCodec(String cppName, int block) {
        this.cppName = cppName;
        this.block = block;
    }

    public String cppName() {
        return cppName;
    }

    /** The size of a compressed row. */
    public int bytes(int length) {
        return factorOffset(length) + (this == NVFP4 ? PART_BYTES : 0);
    }

    /** Writes all of {@code values} at an index of a little-endian buffer. */
    public void encode(float[] values, ByteBuffer row, int first) {
        int scales = first + scalesOffset(values.length);
        float factor = 0;
        if (this == NVFP4) {
            factor = Scaling.MAX_E4M3 * MAX_E2M1 / Scaling.clampedAmax(Scaling.amaxOf(values, 0, values.length));
            row.putFloat(first + factorOffset(values.length), factor);
        }
        for (int from = 0; from < values.length; from += block) {
            int to = Math.min(from + block, values.length);
            int amax = Scaling.amaxOf(values, from, to);
            if (this == FP8) {
                row.putFloat(scales + from / block * Float.BYTES, Scaling.scaleFor(amax, false));
                float multiplier = Scaling.multiplierFor(amax, false);
                for (int i = from; i < to; i++) {
                    row.put(first + i, Minifloat.toE4m3(values[i] * multiplier));
                }
            } else {
                byte stored = Minifloat.toE4m3(factor * Float.intBitsToFloat(amax) / MAX_E2M1);
                row.put(scales + from / block, stored);
                float scale = Minifloat.E4M3.decode(stored);
                for (int i = from; i < to; i += 2) {
                    int high = i + 1 < to ? toE2m1(values[i + 1], factor, scale) : 0;
                    row.put(first + i / 2, (byte) (toE2m1(values[i], factor, scale) | (high << 4)));
                }
            }
        }
    }

    /** The reverse, to values that {@code dtype} has. */
    public void decode(ByteBuffer row, int first, DType dtype, float[] values) {
        int scales = first + scalesOffset(values.length);
        float factor = this == NVFP4 ? row.getFloat(first + factorOffset(values.length)) : 0;
        float max = FloatTypes.maxOf(dtype);
        for (int i = 0; i < values.length; i++) {
            float value = this == FP8
                    ? Minifloat.E4M3.decode(row.get(first + i)) * row.getFloat(scales + i / block * Float.BYTES)
                    : Minifloat.E2M1.decode(row.get(first + i / 2) >> (i % 2 * 4))
                            * Minifloat.E4M3.decode(row.get(scales + i / block))
                            / factor;
            values[i] = Scaling.saturate(value, max);
        }
        Floats.round(dtype, values, values.length);
    }

    private static int toE2m1(float value, float factor, float scale) {
        return scale == 0 ? 0 : Minifloat.E2M1.encode(value * factor / scale);
    }

    private int scalesOffset(int length) {
        return (int) Sizes.roundUp(this == FP8 ? length : Sizes.ceilDiv(length, 2), PART_BYTES);
    }

    private int factorOffset(int length) {
        long scaleBytes = Sizes.ceilDiv(length, block) * (this == FP8 ? Float.BYTES : 1);
        return scalesOffset(length) + (int) Sizes.roundUp(scaleBytes, PART_BYTES);
    }
}
