package dev.shunt.ep.kernels.internal.host;

import dev.shunt.device.internal.host.HostMemory;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;

/**
 * BF16 columns in two planes: those at even places, and then those at odd ones. Java 17 vectorizes only a short loop
 * over arrays, with elements of one size, so pairs travel as ints, and bits become floats by bulk copies.
 */
final class Bf16Planes implements Columns {
    private static final VarHandle INTS = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
    private static final int HIGH_HALF = 0xffff0000;
    private static final int INFINITY = 0x7f800000;
    private static final int NAN = 0x7fff0000;

    // Each holds pairs, or the bits of floats.
    private final byte[] even;
    private final byte[] odd;
    private final FloatBuffer evenFloats;
    private final FloatBuffer oddFloats;

    /** For an even number of columns at most. */
    Bf16Planes(int most) {
        even = new byte[most / 2 * Float.BYTES];
        odd = new byte[even.length];
        evenFloats = ByteBuffer.wrap(even).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
        oddFloats = ByteBuffer.wrap(odd).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
    }

    /** An odd count is made even with a value that is never stored. */
    @Override
    public int widthOf(int count) {
        return count + count % 2;
    }

    @Override
    public void load(long address, float[] values, int count) {
        int pairs = widthOf(count) / 2;
        HostMemory.viewOf(address).get(HostMemory.indexOf(address), odd, 0, count * Short.BYTES);
        split(odd, even, pairs);
        readPlanes(values, pairs);
    }

    @Override
    public void round(float[] values, int count) {
        int pairs = widthOf(count) / 2;
        roundIntoPlanes(values, pairs);
        readPlanes(values, pairs);
    }

    @Override
    public void store(float[] values, int count, long address) {
        int pairs = widthOf(count) / 2;
        roundIntoPlanes(values, pairs);
        join(even, odd, pairs);
        HostMemory.viewOf(address).put(HostMemory.indexOf(address), odd, 0, count * Short.BYTES);
    }

    private void readPlanes(float[] values, int pairs) {
        evenFloats.get(0, values, 0, pairs);
        oddFloats.get(0, values, pairs, pairs);
    }

    private void roundIntoPlanes(float[] values, int pairs) {
        evenFloats.put(0, values, 0, pairs);
        roundToEven(even, pairs);
        oddFloats.put(0, values, pairs, pairs);
        roundToEven(odd, pairs);
    }

    /** Leaves the odd plane where the pairs were. */
    private static void split(byte[] pairs, byte[] even, int count) {
        for (int i = 0; i < count; i++) {
            int pair = get(pairs, i);
            set(even, i, pair << 16);
            set(pairs, i, pair & HIGH_HALF);
        }
    }

    /** Leaves the pairs where the odd plane was. */
    private static void join(byte[] even, byte[] odd, int count) {
        for (int i = 0; i < count; i++) {
            set(odd, i, get(odd, i) | (get(even, i) >>> 16));
        }
    }

    private static void roundToEven(byte[] plane, int count) {
        for (int i = 0; i < count; i++) {
            int exact = get(plane, i);
            int rounded = (exact + 0x7fff + ((exact >>> 16) & 1)) & HIGH_HALF;
            int onesIfNan = (INFINITY - (exact & Integer.MAX_VALUE)) >> 31;
            set(plane, i, rounded ^ ((rounded ^ NAN) & onesIfNan));
        }
    }

    private static int get(byte[] plane, int index) {
        return (int) INTS.get(plane, index * Integer.BYTES);
    }

    private static void set(byte[] plane, int index, int bits) {
        INTS.set(plane, index * Integer.BYTES, bits);
    }
}
