package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.ShortBuffer;

/**
 * Some neighbouring values on their way to E4M3, in two planes: those at even places, and those at odd ones.
 *
 * <p>Java 17 vectorizes only a short loop over arrays whose elements have one size, and cannot reinterpret a float in
 * one. So pairs travel as ints, each step is a loop of its own, and bits change their type by bulk copies.
 */
final class FloatRun {
    static final int LENGTH = 2048;
    static final int PAIRS = LENGTH / 2;

    private static final float LEAST_NORMAL = 0x1p-6f;

    // Beside this, a float's last place is worth E4M3's least subnormal.
    private static final float ANCHOR = 0x1p14f;

    private final ByteBuffer bytes = ByteBuffer.allocate(LENGTH * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    private final ShortBuffer asShorts = bytes.asShortBuffer();
    private final IntBuffer asInts = bytes.asIntBuffer();
    private final FloatBuffer asFloats = bytes.asFloatBuffer();
    private final int[] words = new int[LENGTH];
    private final int[][] bits = new int[2][PAIRS];
    private final float[] values = new float[PAIRS];
    private final short[] codes = new short[PAIRS];
    private int count;
    private int pairs;

    /** An odd count is made even with a zero. */
    void load(DType dtype, long address, int length) {
        count = length;
        pairs = (length + 1) / 2;
        bytes.put(0, HostMemory.viewOf(address), HostMemory.indexOf(address), length * dtype.bytes());
        if (length % 2 != 0) {
            bytes.putInt(length * dtype.bytes(), 0);
        }
        asInts.get(0, words, 0, pairs * dtype.bytes() / 2);
        if (dtype == DType.BF16) {
            splitBf16(words, bits[0], bits[1], pairs);
        } else {
            split(dtype, words, bits[0], bits[1], pairs);
        }
    }

    /** Raises each of {@code amaxes} to that of its value. */
    void raise(int[][] amaxes) {
        for (int plane = 0; plane < 2; plane++) {
            raise(amaxes[plane], bits[plane], pairs);
        }
    }

    /** Uses the values up. No product may round past 448, though it may be NaN. */
    void storeE4m3(float[][] multipliers, long address) {
        for (int plane = 0; plane < 2; plane++) {
            asInts.put(0, bits[plane], 0, pairs);
            asFloats.get(0, values, 0, pairs);
            multiplyAndLift(values, multipliers[plane], pairs);
            asFloats.put(0, values, 0, pairs);
            asInts.get(0, words, 0, pairs);
            round(words, pairs);
            sign(words, bits[plane], pairs);
        }
        join(bits[0], bits[1], codes, pairs);
        asShorts.put(0, codes, 0, pairs);
        HostMemory.viewOf(address).put(HostMemory.indexOf(address), bytes, 0, count);
    }

    private static void splitBf16(int[] words, int[] even, int[] odd, int pairs) {
        for (int i = 0; i < pairs; i++) {
            even[i] = words[i] << 16;
        }
        for (int i = 0; i < pairs; i++) {
            odd[i] = words[i] & 0xffff0000;
        }
    }

    private static void split(DType dtype, int[] words, int[] even, int[] odd, int pairs) {
        for (int i = 0; i < pairs; i++) {
            even[i] = dtype == DType.FP32 ? words[2 * i] : widenFp16(words[i]);
            odd[i] = dtype == DType.FP32 ? words[2 * i + 1] : widenFp16(words[i] >>> 16);
        }
    }

    private static int widenFp16(int low) {
        return Float.floatToRawIntBits(Floats.fromFp16((short) low));
    }

    private static void raise(int[] amaxes, int[] bits, int count) {
        for (int i = 0; i < count; i++) {
            int lead = amaxes[i] - (bits[i] & Integer.MAX_VALUE);
            amaxes[i] -= lead & (lead >> 31);
        }
    }

    /** Doubles a product's magnitude if it is a normal E4M3, and otherwise rounds it into the binade so freed. */
    private static void multiplyAndLift(float[] values, float[] multipliers, int count) {
        for (int i = 0; i < count; i++) {
            float magnitude = Math.abs(values[i] * multipliers[i]);
            float low = Math.min(magnitude, LEAST_NORMAL);
            values[i] = 2 * (magnitude - low) + ((low + ANCHOR) - (ANCHOR - LEAST_NORMAL));
        }
    }

    /** From the bits of lifted magnitudes to codes, with bit 10 set for a NaN. */
    private static void round(int[] words, int count) {
        for (int i = 0; i < count; i++) {
            int magnitude = words[i] & Integer.MAX_VALUE;
            words[i] = (magnitude + (0x7ffff - (121 << 23)) + ((magnitude >>> 20) & 1)) >>> 20;
        }
    }

    /** Replaces the bits of each value by its code. */
    private static void sign(int[] unsigned, int[] bits, int count) {
        for (int i = 0; i < count; i++) {
            int nan = (unsigned[i] << 21) >> 31;
            int code = unsigned[i] | ((bits[i] >>> 24) & 0x80);
            bits[i] = code ^ ((code ^ 0x7f) & nan);
        }
    }

    private static void join(int[] even, int[] odd, short[] codes, int pairs) {
        for (int i = 0; i < pairs; i++) {
            even[i] |= odd[i] << 8;
        }
        for (int i = 0; i < pairs; i++) {
            codes[i] = (short) even[i];
        }
    }
}
