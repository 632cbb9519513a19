package dev.shunt.io.internal.safetensors;

import dev.shunt.device.DType;
import java.util.Arrays;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** The element types of safetensors, under its names and in its order. */
public enum StoredType {
    BOOL(8, DType.BOOL),
    F4(4, null),
    F6_E2M3(6, null),
    F6_E3M2(6, null),
    U8(8, DType.UINT8),
    I8(8, DType.INT8),
    F8_E5M2(8, DType.E5M2),
    F8_E4M3(8, DType.E4M3),
    F8_E8M0(8, DType.E8M0),
    F8_E4M3FNUZ(8, null),
    F8_E5M2FNUZ(8, null),
    I16(16, DType.INT16),
    U16(16, DType.UINT16),
    F16(16, DType.FP16),
    BF16(16, DType.BF16),
    I32(32, DType.INT32),
    U32(32, DType.UINT32),
    F32(32, DType.FP32),
    C64(64, null),
    F64(64, DType.FP64),
    I64(64, DType.INT64),
    U64(64, DType.UINT64);

    private final int bits;
    private final @Nullable DType dtype;

    StoredType(int bits, @Nullable DType dtype) {
        this.bits = bits;
        this.dtype = dtype;
    }

    public static StoredType of(DType dtype) {
        return Arrays.stream(values())
                .filter(type -> type.dtype == dtype)
                .findFirst()
                .orElseThrow();
    }

    public static Optional<StoredType> named(String name) {
        return Arrays.stream(values())
                .filter(type -> type.name().equalsIgnoreCase(name))
                .findFirst();
    }

    public int bits() {
        return bits;
    }

    /** The type that Shunt computes with, if this is one. */
    public Optional<DType> dtype() {
        return Optional.ofNullable(dtype);
    }
}
