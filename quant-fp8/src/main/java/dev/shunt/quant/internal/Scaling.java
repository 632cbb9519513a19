package dev.shunt.quant.internal;

/**
 * The arithmetic of quantization, as {@code quant/scaling.cuh} does it. A peak is the bits of the greatest magnitude of
 * some values: they are ordered as integers, with NaN last.
 */
public final class Scaling {
    static final float MAX_E4M3 = 448f;

    private static final int LEAST_PEAK = Float.floatToRawIntBits(1e-4f);
    private static final int INFINITY = 0x7f800000;

    private Scaling() {}

    static int peakOf(float value) {
        return Float.floatToRawIntBits(value) & Integer.MAX_VALUE;
    }

    public static int peakOf(float[] values, int from, int to) {
        int peak = 0;
        for (int i = from; i < to; i++) {
            peak = Math.max(peak, peakOf(values[i]));
        }
        return peak;
    }

    /** NaN for a peak that is not finite. */
    static float amaxOf(int peak) {
        return peak >= INFINITY ? Float.NaN : Float.intBitsToFloat(Math.max(peak, LEAST_PEAK));
    }

    public static float scaleFor(int peak, boolean powerOfTwo) {
        if (peak >= INFINITY) {
            return Float.NaN;
        }
        float scale = amaxOf(peak) * (1f / MAX_E4M3);
        return powerOfTwo ? Float.intBitsToFloat((Float.floatToRawIntBits(scale) + 0x7fffff) & INFINITY) : scale;
    }

    /** What the block's values are multiplied by. */
    public static float multiplierFor(int peak, boolean powerOfTwo) {
        return powerOfTwo ? reciprocalOf(scaleFor(peak, true)) : MAX_E4M3 / amaxOf(peak);
    }

    private static float reciprocalOf(float powerOfTwo) {
        return Float.isNaN(powerOfTwo)
                ? powerOfTwo
                : Float.intBitsToFloat((254 << 23) - Float.floatToRawIntBits(powerOfTwo));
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
