package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.quant.Recipe;
import java.nio.ByteBuffer;

/** How combine compresses a row into a {@link WireRow}, as {@code quant/codecs.cuh} does. */
public enum RowCodec {
    FP8(BlockFormat.of(Recipe.fp8(1, 128))),

    /** Its payload is E2M1, and its scales are relative to a factor for the whole row. */
    NVFP4(BlockFormat.nvfp4(0));

    @SuppressWarnings("ImmutableEnumChecker") // a record of values
    private final BlockFormat blocks;

    RowCodec(BlockFormat blocks) {
        this.blocks = blocks;
    }

    public static RowCodec of(BlockFormat blocks) {
        return blocks.equals(FP8.blocks) ? FP8 : NVFP4;
    }

    public BlockFormat blocks() {
        return blocks;
    }

    public String cppName() {
        return this == FP8 ? "shunt::quant::Fp8Codec" : "shunt::quant::Nvfp4Codec";
    }

    /** The size of a compressed row. */
    public int bytes(int length) {
        return factorOffset(length) + (this == FP8 ? 0 : WireRow.PART_BYTES);
    }

    /** Writes all of {@code values} at an index of a little-endian buffer. */
    public void encode(float[] values, ByteBuffer row, int first) {
        int block = blocks.columns();
        int scales = first + WireRow.scalesOffset(payloadBytes(values.length));
        float factor = 0;
        if (this == NVFP4) {
            factor =
                    Scaling.MAX_E4M3 * Scaling.MAX_E2M1 / Scaling.clampedAmax(Scaling.amaxOf(values, 0, values.length));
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
                byte stored = Scaling.nvfp4ScaleFor(amax, factor);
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
        int block = blocks.columns();
        int scales = first + WireRow.scalesOffset(payloadBytes(values.length));
        float factor = this == FP8 ? 0 : row.getFloat(first + factorOffset(values.length));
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
        return Minifloat.E2M1.encode(Scaling.nvfp4Scaled(value, factor, scale));
    }

    private int payloadBytes(int length) {
        return this == FP8 ? length : (length + 1) / 2;
    }

    private int factorOffset(int length) {
        return WireRow.factorOffset(
                payloadBytes(length),
                blocks.scalesIn(length) * blocks.scaleType().bytes());
    }
}
