package dev.shunt.device;

/** The type of a tensor's elements. All are little-endian. */
public enum DType {
    /** bfloat16. */
    BF16(2),
    /** IEEE half precision. */
    FP16(2),
    /** IEEE single precision. */
    FP32(4),
    /** Signed, of 32 bits. */
    INT32(4),
    /** Signed, of 64 bits. */
    INT64(8),
    /** Unsigned, of 8 bits. */
    UINT8(1),
    /** FP8 with no infinity, up to 448. */
    E4M3(1),
    /** FP8 with infinities, up to 57344. */
    E5M2(1),
    /** A power of two from 2^-127 to 2^127, or NaN. */
    E8M0(1),
    /** Two E2M1 numbers, the first in the low bits. */
    FP4X2(1),
    /** A byte that is 0 or 1. */
    BOOL(1),
    /** Signed, of 8 bits. */
    INT8(1),
    /** Signed, of 16 bits. */
    INT16(2),
    /** Unsigned, of 16 bits. */
    UINT16(2),
    /** Unsigned, of 32 bits. */
    UINT32(4),
    /** Unsigned, of 64 bits. */
    UINT64(8),
    /** IEEE double precision. */
    FP64(8);

    private final int bytes;

    DType(int bytes) {
        this.bytes = bytes;
    }

    /** The size of one element. */
    public int bytes() {
        return bytes;
    }
}
