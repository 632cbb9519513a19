package dev.shunt.test.reference;

import java.util.Arrays;
import java.util.stream.IntStream;

/** The types of a payload, each as the list of its magnitudes. */
public enum NarrowFloat {
    E4M3(4, 3, 448),
    E5M2(5, 2, 57344),
    E2M1(2, 1, 6);

    // No tie has a one among these bits of a float, so it matters only whether any of them is set.
    private static final int LOW_BITS = 19;

    private final int sign;

    @SuppressWarnings("ImmutableEnumChecker") // never written after the constructor
    private final double[] magnitudes;

    @SuppressWarnings("ImmutableEnumChecker") // likewise
    private final byte[] nearestOfKind = new byte[1 << (Integer.SIZE - LOW_BITS)];

    NarrowFloat(int exponentBits, int mantissaBits, double max) {
        sign = 1 << (exponentBits + mantissaBits);
        int steps = 1 << mantissaBits;
        int bias = (1 << (exponentBits - 1)) - 1;
        magnitudes = IntStream.range(0, sign)
                .mapToDouble(code -> code < steps
                        ? Math.scalb((double) code / steps, 1 - bias)
                        : Math.scalb(1 + (double) (code % steps) / steps, code / steps - bias))
                .filter(magnitude -> magnitude <= max)
                .toArray();
        for (int kind = 0; kind < nearestOfKind.length; kind++) {
            nearestOfKind[kind] = (byte) nearest(Float.intBitsToFloat(((kind >> 1) << LOW_BITS) | (kind & 1)));
        }
    }

    /** The nearest value, ties to the even code, saturating. A NaN gets the greatest positive code. */
    public int encode(float value) {
        if (Float.isNaN(value)) {
            return sign - 1;
        }
        int bits = Float.floatToRawIntBits(Math.abs(value));
        int code = nearestOfKind[((bits >> LOW_BITS) << 1) | Math.min(1, bits & ((1 << LOW_BITS) - 1))];
        return code | (sign & (Float.floatToRawIntBits(value) >> 31));
    }

    private int nearest(float value) {
        double magnitude = Math.min(Float.isNaN(value) ? 0 : value, magnitudes[magnitudes.length - 1]);
        int code = Arrays.binarySearch(magnitudes, magnitude);
        if (code < 0) {
            int above = -code - 1;
            double middle = (magnitudes[above - 1] + magnitudes[above]) / 2;
            code = magnitude > middle || (magnitude == middle && above % 2 == 0) ? above : above - 1;
        }
        return code;
    }

    public float decode(int code) {
        int index = code & (sign - 1);
        double magnitude = Double.NaN;
        if (index < magnitudes.length) {
            magnitude = magnitudes[index];
        } else if (this == E5M2 && index == magnitudes.length) {
            magnitude = Double.POSITIVE_INFINITY;
        }
        return (float) ((code & sign) == 0 ? magnitude : -magnitude);
    }
}
