package dev.shunt.quant.internal;

/** Floats of a byte or less, converted as {@code core/minifloats.cuh} converts them. */
public enum Minifloat {
    E4M3(4, 3, 0x7e),
    E5M2(5, 2, 0x7b),
    E2M1(2, 1, 0x7);

    private static final int INFINITY = 0x7f800000;
    private static final int E8M0_LEAST = 1 << 22;

    // An E4M3 code depends only on a float's bits above these, and on whether any of these is set.
    private static final int STICKY_BITS = 18;
    private static final int STICKY_MASK = (1 << STICKY_BITS) - 1;
    private static final byte[] TO_E4M3 = new byte[1 << (Integer.SIZE - STICKY_BITS)];
    private static final float[][] VALUES = new float[values().length][256];

    static {
        for (int index = 0; index < TO_E4M3.length; index++) {
            TO_E4M3[index] = (byte) E4M3.encode(Float.intBitsToFloat(index << STICKY_BITS));
        }
        for (Minifloat format : values()) {
            for (int code = 0; code < 256; code++) {
                format.table()[code] = format.compute(code);
            }
        }
    }

    private final int sign;
    private final int droppedBits;
    private final int rebias;
    private final int maxCode;

    Minifloat(int exponentBits, int mantissaBits, int maxCode) {
        this.maxCode = maxCode;
        sign = 1 << (exponentBits + mantissaBits);
        droppedBits = 23 - mantissaBits;
        rebias = (128 - (1 << (exponentBits - 1))) << 23;
    }

    /** To nearest even, saturating. */
    public int encode(float value) {
        if (Float.isNaN(value)) {
            return sign - 1;
        }
        int bits = Float.floatToRawIntBits(value);
        int magnitude = bits & Integer.MAX_VALUE;
        int code;
        if (magnitude < rebias + (1 << 23)) {
            // Beside this power of two, a float's last place is worth the least subnormal, so an addition rounds.
            int anchor = rebias + ((1 + droppedBits) << 23);
            code = Float.floatToRawIntBits(Math.abs(value) + Float.intBitsToFloat(anchor)) - anchor;
        } else {
            int tieToEven = (1 << (droppedBits - 1)) - 1 + ((magnitude >>> droppedBits) & 1);
            code = Math.min((magnitude - rebias + tieToEven) >>> droppedBits, maxCode);
        }
        return bits < 0 ? sign | code : code;
    }

    /** Ignores the bits above the code's. */
    public float decode(int code) {
        return table()[code & 0xff];
    }

    /** The same as {@code E4M3.encode}, with no branch. */
    static byte toE4m3(float value) {
        int bits = Float.floatToRawIntBits(value);
        return TO_E4M3[(bits | ((bits & STICKY_MASK) + STICKY_MASK)) >>> STICKY_BITS];
    }

    /** The least power of two that is not below the magnitude, saturating. */
    static int toE8m0(float value) {
        int magnitude = Float.floatToRawIntBits(value) & Integer.MAX_VALUE;
        if (magnitude > INFINITY) {
            return 0xff;
        }
        return magnitude <= E8M0_LEAST ? 0 : Math.min((magnitude + 0x7fffff) >>> 23, 0xfe);
    }

    static float fromE8m0(byte code) {
        return code == -1 ? Float.NaN : Float.intBitsToFloat(Math.max((code & 0xff) << 23, E8M0_LEAST));
    }

    /** The value of every byte. */
    @SuppressWarnings("EnumOrdinal") // a private index
    float[] table() {
        return VALUES[ordinal()];
    }

    private float compute(int code) {
        int magnitude = code & (sign - 1);
        float value = Float.intBitsToFloat(magnitude << droppedBits) * Float.intBitsToFloat(rebias + (127 << 23));
        if (magnitude > maxCode) {
            value = this == E5M2 && magnitude == maxCode + 1 ? Float.POSITIVE_INFINITY : Float.NaN;
        }
        return (code & sign) == 0 ? value : -value;
    }
}
