package dev.shunt.ep.kernels.internal;

import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;

/**
 * BF16 columns in two planes: those at even places, and then those at odd ones. Java 17 vectorizes only a short loop
 * over arrays of one element size, so pairs travel as ints, and bits become floats by bulk copies.
 */
final class Bf16Planes implements Columns {
    private static final int HIGH_HALF = 0xffff0000;
    private static final int INFINITY = 0x7f800000;
    private static final int NAN = 0x7fff0000;

    private final ByteBuffer bytes;
    private final IntBuffer asInts;
    private final FloatBuffer asFloats;
    private final int[] words;
    private final int[] bits;

    /** For an even number of columns at most. */
    Bf16Planes(int most) {
        bytes = ByteBuffer.allocate(most * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        asInts = bytes.asIntBuffer();
        asFloats = bytes.asFloatBuffer();
        words = new int[most];
        bits = new int[most];
    }

    /** An odd count is made even with a value that is never stored. */
    @Override
    public int widthOf(int count) {
        return count + count % 2;
    }

    @Override
    public void load(long address, float[] values, int count) {
        int pairs = widthOf(count) / 2;
        bytes.put(0, HostMemory.viewOf(address), HostMemory.indexOf(address), count * Short.BYTES);
        asInts.get(0, words, 0, pairs);
        takeEven(words, bits, pairs);
        asInts.put(0, bits, 0, pairs);
        takeOdd(words, bits, pairs);
        asInts.put(pairs, bits, 0, pairs);
        asFloats.get(0, values, 0, 2 * pairs);
    }

    @Override
    public void round(float[] values, int count) {
        roundIntoBytes(values, widthOf(count));
        asFloats.get(0, values, 0, widthOf(count));
    }

    @Override
    public void store(float[] values, int count, long address) {
        int pairs = widthOf(count) / 2;
        roundIntoBytes(values, 2 * pairs);
        asInts.get(pairs, words, 0, pairs);
        join(bits, words, pairs);
        asInts.put(0, words, 0, pairs);
        HostMemory.viewOf(address).put(HostMemory.indexOf(address), bytes, 0, count * Short.BYTES);
    }

    /** It leaves them in {@link #bits} too. */
    private void roundIntoBytes(float[] values, int width) {
        asFloats.put(0, values, 0, width);
        asInts.get(0, words, 0, width);
        roundToEven(words, bits, width);
        keepNans(words, bits, width);
        asInts.put(0, bits, 0, width);
    }

    private static void takeEven(int[] pairs, int[] plane, int count) {
        for (int i = 0; i < count; i++) {
            plane[i] = pairs[i] << 16;
        }
    }

    private static void takeOdd(int[] pairs, int[] plane, int count) {
        for (int i = 0; i < count; i++) {
            plane[i] = pairs[i] & HIGH_HALF;
        }
    }

    private static void join(int[] even, int[] odd, int count) {
        for (int i = 0; i < count; i++) {
            odd[i] |= even[i] >>> 16;
        }
    }

    private static void roundToEven(int[] exact, int[] rounded, int count) {
        for (int i = 0; i < count; i++) {
            rounded[i] = (exact[i] + 0x7fff + ((exact[i] >>> 16) & 1)) & HIGH_HALF;
        }
    }

    private static void keepNans(int[] exact, int[] rounded, int count) {
        for (int i = 0; i < count; i++) {
            rounded[i] ^= (rounded[i] ^ NAN) & ((INFINITY - (exact[i] & Integer.MAX_VALUE)) >> 31);
        }
    }
}
