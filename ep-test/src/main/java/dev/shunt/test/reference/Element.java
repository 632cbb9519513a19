package dev.shunt.test.reference;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.SplittableRandom;

/** The token types, defined by arithmetic on doubles and by nothing that the library uses. */
public enum Element {
    BF16(8, 7),
    FP16(5, 10),
    FP32(8, 23);

    private final int exponentBits;
    private final int mantissaBits;

    @SuppressWarnings("ImmutableEnumChecker") // never changed
    private final float[] table = new float[1 << 16];

    Element(int exponentBits, int mantissaBits) {
        this.exponentBits = exponentBits;
        this.mantissaBits = mantissaBits;
        for (int bits = 0; bits < table.length; bits++) {
            table[bits] = decodeByRule(bits);
        }
    }

    public int bytes() {
        return (1 + exponentBits + mantissaBits) / Byte.SIZE;
    }

    public float decode(int bits) {
        return this == FP32 ? decodeByRule(bits) : table[bits & 0xffff];
    }

    private float decodeByRule(int bits) {
        int exponent = (bits & infinity()) >>> mantissaBits;
        int mantissa = bits & ((1 << mantissaBits) - 1);
        double magnitude;
        if ((bits & infinity()) == infinity()) {
            magnitude = mantissa == 0 ? Double.POSITIVE_INFINITY : Double.NaN;
        } else {
            int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissaBits);
            magnitude = significand * powerOfTwo(Math.max(exponent, 1) - bias() - mantissaBits);
        }
        return (float) ((bits & sign()) == 0 ? magnitude : -magnitude);
    }

    /** The nearest value, ties to even. Every NaN becomes the positive one with all its bits set. */
    public int encode(float value) {
        if (Float.isNaN(value)) {
            return sign() - 1;
        }
        int exponent = Math.max(Math.getExponent(value), 1 - bias());
        double steps = Math.rint(Math.abs((double) value) * powerOfTwo(mantissaBits - exponent));
        double magnitude = (exponent + bias() - 1) * powerOfTwo(mantissaBits) + steps;
        return (Math.copySign(1, value) < 0 ? sign() : 0) | (int) Math.min(magnitude, infinity());
    }

    /** The same, but nothing becomes infinite. */
    public int encodeSaturating(float value) {
        int bits = encode(value);
        return (bits & ~sign()) == infinity() ? bits - 1 : bits;
    }

    public int[] encode(float[] values) {
        int[] row = new int[values.length];
        for (int i = 0; i < row.length; i++) {
            row[i] = encode(values[i]);
        }
        return row;
    }

    public float[] decode(int[] row) {
        float[] values = new float[row.length];
        for (int i = 0; i < row.length; i++) {
            values[i] = decode(row[i]);
        }
        return values;
    }

    public byte[] bytesOf(int[] row) {
        ByteBuffer buffer = ByteBuffer.allocate(row.length * bytes()).order(ByteOrder.LITTLE_ENDIAN);
        put(buffer, row);
        return buffer.array();
    }

    /**
     * A row worth quantizing. Its stretches differ in size, from zeros through subnormals to the largest numbers; an
     * {@code extreme} one has a few infinities and NaNs too.
     */
    public int[] variedRow(SplittableRandom random, int length, boolean extreme) {
        int[] row = new int[length];
        int largest = (infinity() >>> mantissaBits) - 1;
        for (int from = 0; from < length; ) {
            int to = Math.min(length, from + 1 + random.nextInt(400));
            int kind = random.nextInt(8);
            int top = kind == 0 ? largest : kind == 1 ? random.nextInt(largest) : bias() - 4 + random.nextInt(8);
            for (; from < to; from++) {
                long bits = random.nextLong();
                int exponent = Math.max(0, top - (int) ((bits >>> Integer.SIZE) & 15));
                row[from] =
                        kind == 2 ? (int) bits & sign() : (anyValue(bits) & ~infinity()) | (exponent << mantissaBits);
            }
            if (extreme && kind % 4 == 3) {
                row[to - 1] = infinity() | (row[to - 1] & (kind == 3 ? sign() : -1));
            }
        }
        return row;
    }

    /** Any value at all, from random bits. */
    int anyValue(long random) {
        return (int) random & (sign() | (sign() - 1));
    }

    /** A value of either sign from 1/16 to 16, from random bits: near enough for sums to round and cancel. */
    int ordinaryValue(long random) {
        int exponent = bias() - 4 + (int) ((random >>> Integer.SIZE) & 7);
        return (anyValue(random) & ~infinity()) | (exponent << mantissaBits);
    }

    /** Every element of a little-endian buffer. */
    public float[] decodeAll(ByteBuffer buffer) {
        float[] values = new float[buffer.limit() / bytes()];
        for (int i = 0; i < values.length; i++) {
            values[i] = decode(this == FP32 ? buffer.getInt(i * 4) : Short.toUnsignedInt(buffer.getShort(i * 2)));
        }
        return values;
    }

    /** Appends elements to a little-endian buffer. */
    public void put(ByteBuffer buffer, int[] row) {
        for (int bits : row) {
            if (this == FP32) {
                buffer.putInt(bits);
            } else {
                buffer.putShort((short) bits);
            }
        }
    }

    private int sign() {
        return 1 << (exponentBits + mantissaBits);
    }

    private int infinity() {
        return ((1 << exponentBits) - 1) << mantissaBits;
    }

    private int bias() {
        return (1 << (exponentBits - 1)) - 1;
    }

    private static double powerOfTwo(int exponent) {
        return Double.longBitsToDouble((long) (exponent + 1023) << 52);
    }
}
