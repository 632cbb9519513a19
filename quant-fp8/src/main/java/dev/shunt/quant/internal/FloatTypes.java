package dev.shunt.quant.internal;

import dev.shunt.device.DType;
import dev.shunt.device.internal.host.Floats;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;

/** What kernels need to know of each float type. */
public final class FloatTypes {
    private FloatTypes() {}

    /** Whether tensors of this type can be quantized. */
    public static boolean isWide(DType dtype) {
        return dtype == DType.BF16 || dtype == DType.FP16 || dtype == DType.FP32;
    }

    /** Its struct in the header bundle. */
    public static String cppNameOf(DType dtype) {
        return switch (dtype) {
            case BF16 -> "shunt::Bf16";
            case FP16 -> "shunt::Fp16";
            case FP32 -> "shunt::Fp32";
            case E4M3 -> "shunt::E4m3";
            case E5M2 -> "shunt::E5m2";
            case E8M0 -> "shunt::E8m0";
            case FP4X2 -> "shunt::E2m1";
            default ->
                throw new IllegalArgumentException(
                        dtype + " is not a float type; use BF16, FP16, FP32, E4M3, E5M2, E8M0 or FP4X2");
        };
    }

    static int bitsOf(DType dtype) {
        return dtype == DType.FP4X2 ? 4 : dtype.bytes() * Byte.SIZE;
    }

    /** The largest finite value of a wide type. */
    public static float maxOf(DType dtype) {
        return dtype == DType.BF16 ? 0x1.fep127f : dtype == DType.FP16 ? 65504f : Float.MAX_VALUE;
    }

    /** Reads {@code count} numbers of any float type from host memory. */
    public static void load(DType dtype, long address, float[] values, int count) {
        if (isWide(dtype)) {
            Floats.load(dtype, address, values, count);
            return;
        }
        ByteBuffer view = HostMemory.viewOf(address);
        int first = HostMemory.indexOf(address);
        if (dtype == DType.E8M0) {
            for (int i = 0; i < count; i++) {
                values[i] = Minifloat.fromE8m0(view.get(first + i));
            }
        } else if (dtype == DType.FP4X2) {
            for (int i = 0; i < count; i++) {
                values[i] = Minifloat.E2M1.decode(view.get(first + i / 2) >> (i % 2 * 4));
            }
        } else {
            float[] table = (dtype == DType.E4M3 ? Minifloat.E4M3 : Minifloat.E5M2).table();
            for (int i = 0; i < count; i++) {
                values[i] = table[view.get(first + i) & 0xff];
            }
        }
    }

    /** The reverse of {@link #load}. */
    public static void store(DType dtype, float[] values, int count, long address) {
        if (isWide(dtype)) {
            Floats.store(dtype, values, count, address);
            return;
        }
        ByteBuffer view = HostMemory.viewOf(address);
        int first = HostMemory.indexOf(address);
        for (int i = 0; i < count * bitsOf(dtype) / Byte.SIZE; i++) {
            int code =
                    switch (dtype) {
                        case E4M3 -> Minifloat.toE4m3(values[i]);
                        case E5M2 -> Minifloat.E5M2.encode(values[i]);
                        case E8M0 -> Minifloat.toE8m0(values[i]);
                        default ->
                            Minifloat.E2M1.encode(values[2 * i]) | (Minifloat.E2M1.encode(values[2 * i + 1]) << 4);
                    };
            view.put(first + i, (byte) code);
        }
    }
}
