package dev.shunt.quant.internal;

/**
 * The arithmetic of quantization, as {@code quant/scaling.cuh} does it. An amax is the bits of the greatest magnitude
 * of some values: they are ordered as integers, with NaN last.
 */
public final class Scaling {
    static final float MAX_E4M3 = 448f;
    static final float MAX_E2M1 = 6f;

    private static final int LEAST_AMAX = Float.floatToRawIntBits(1e-4f);
    private static final int INFINITY = 0x7f800000;

    private Scaling() {}

    static int amaxOf(float value) {
        return Float.floatToRawIntBits(value) & Integer.MAX_VALUE;
    }

    public static int amaxOf(float[] values, int from, int to) {
        int amax = 0;
        for (int i = from; i < to; i++) {
            amax = Math.max(amax, amaxOf(values[i]));
        }
        return amax;
    }

    /** NaN for an amax that is not finite. */
    static float clampedAmax(int amax) {
        return amax >= INFINITY ? Float.NaN : Float.intBitsToFloat(Math.max(amax, LEAST_AMAX));
    }

    public static float scaleFor(int amax, boolean powerOfTwo) {
        if (amax >= INFINITY) {
            return Float.NaN;
        }
        float scale = clampedAmax(amax) * (1f / MAX_E4M3);
        return powerOfTwo ? Float.intBitsToFloat((Float.floatToRawIntBits(scale) + 0x7fffff) & INFINITY) : scale;
    }

    /** What the block's values are multiplied by. */
    public static float multiplierFor(int amax, boolean powerOfTwo) {
        return powerOfTwo ? reciprocalOf(scaleFor(amax, true)) : MAX_E4M3 / clampedAmax(amax);
    }

    private static float reciprocalOf(float powerOfTwo) {
        return Float.isNaN(powerOfTwo)
                ? powerOfTwo
                : Float.intBitsToFloat((254 << 23) - Float.floatToRawIntBits(powerOfTwo));
    }

    /** The E4M3 scale of a block of NVFP4. */
    static byte nvfp4ScaleFor(int amax, float global) {
        float product = global * Float.intBitsToFloat(amax);
        return Minifloat.toE4m3(Float.isFinite(product) ? product / MAX_E2M1 : Float.NaN);
    }

    /** Still to be rounded to E2M1. It is zero under a scale of zero or NaN. */
    static float nvfp4Scaled(float value, float global, float scale) {
        return scale > 0 ? value * global / scale : 0;
    }

    static float saturate(float value, float max) {
        return Math.abs(value) > max ? Math.copySign(max, value) : value;
    }

    /** Still to be rounded to the type whose largest value is {@code max}. */
    public static float dequantize(float payload, float scale, float max) {
        float value = payload * scale;
        return Math.abs(value) > max && Float.isFinite(payload) && Float.isFinite(scale) ? saturate(value, max) : value;
    }
}
