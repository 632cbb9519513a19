package dev.shunt.device.internal.host;

import dev.shunt.device.DType;
import java.nio.ByteBuffer;

/** The token types, converted as {@code core/floats.cuh} converts them: to nearest even, with one NaN. */
public final class Floats {
    private static final short HALF_NAN = 0x7fff;
    private static final int FLOAT_NAN = 0x7fffffff;

    private Floats() {}

    /** Reads {@code count} elements of a float type, less than 1 GiB, into the start of {@code values}. */
    public static void load(DType dtype, long address, float[] values, int count) {
        ByteBuffer view = HostMemory.viewOf(address);
        int first = HostMemory.indexOf(address);
        if (dtype == DType.BF16) {
            for (int i = 0; i < count; i++) {
                values[i] = fromBf16(view.getShort(first + 2 * i));
            }
        } else if (dtype == DType.FP16) {
            for (int i = 0; i < count; i++) {
                values[i] = fromFp16(view.getShort(first + 2 * i));
            }
        } else {
            for (int i = 0; i < count; i++) {
                values[i] = view.getFloat(first + 4 * i);
            }
        }
    }

    /** The reverse of {@link #load}. */
    public static void store(DType dtype, float[] values, int count, long address) {
        ByteBuffer view = HostMemory.viewOf(address);
        int first = HostMemory.indexOf(address);
        if (dtype == DType.BF16) {
            for (int i = 0; i < count; i++) {
                view.putShort(first + 2 * i, toBf16(values[i]));
            }
        } else if (dtype == DType.FP16) {
            for (int i = 0; i < count; i++) {
                view.putShort(first + 2 * i, toFp16(values[i]));
            }
        } else {
            for (int i = 0; i < count; i++) {
                view.putInt(first + 4 * i, toFp32(values[i]));
            }
        }
    }

    /** Replaces each of the first {@code count} values by the nearest that {@code dtype} has. */
    public static void round(DType dtype, float[] values, int count) {
        if (dtype == DType.BF16) {
            for (int i = 0; i < count; i++) {
                values[i] = fromBf16(toBf16(values[i]));
            }
        } else if (dtype == DType.FP16) {
            for (int i = 0; i < count; i++) {
                values[i] = fromFp16(toFp16(values[i]));
            }
        }
    }

    public static float fromBf16(short bits) {
        return Float.intBitsToFloat(bits << 16);
    }

    public static short toBf16(float value) {
        int bits = Float.floatToRawIntBits(value);
        return Float.isNaN(value) ? HALF_NAN : (short) ((bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16);
    }

    public static float fromFp16(short bits) {
        int sign = (bits & 0x8000) << 16;
        int magnitude = (bits & 0x7fff) << 13;
        if (magnitude >= 0x7c00 << 13) {
            return Float.intBitsToFloat(sign | 0x7f800000 | magnitude);
        }
        // Scaling moves the exponent's bias, and normalizes subnormals.
        return Float.intBitsToFloat(sign | magnitude) * 0x1p112f;
    }

    public static short toFp16(float value) {
        if (Float.isNaN(value)) {
            return HALF_NAN;
        }
        int sign = (Float.floatToRawIntBits(value) >>> 16) & 0x8000;
        float magnitude = Math.abs(value);
        if (magnitude >= 65520f) {
            return (short) (sign | 0x7c00);
        }
        if (magnitude < 0x1p-14f) {
            // Beside 0.5, a float's last place is worth 2^-24, so the addition does the rounding.
            return (short) (sign | (Float.floatToRawIntBits(magnitude + 0.5f) & 0x7ff));
        }
        int bits = Float.floatToRawIntBits(magnitude) - (112 << 23);
        return (short) (sign | ((bits + 0xfff + ((bits >>> 13) & 1)) >>> 13));
    }

    /** The bits that a GPU's arithmetic gives for this result. */
    public static int toFp32(float value) {
        return Float.isNaN(value) ? FLOAT_NAN : Float.floatToRawIntBits(value);
    }
}
