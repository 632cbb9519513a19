package dev.shunt.device;

/** The type of a tensor's elements. All are little-endian. */
public enum DType {
    BF16(2),
    FP16(2),
    FP32(4),
    INT32(4),
    INT64(8),
    UINT8(1),
    /** FP8 with no infinity, up to 448. */
    E4M3(1),
    /** FP8 with infinities, up to 57344. */
    E5M2(1),
    /** A power of two from 2^-127 to 2^127, or NaN. */
    E8M0(1),
    /** Two E2M1 numbers, the first in the low bits. */
    FP4X2(1),
    BOOL(1),
    INT8(1),
    INT16(2),
    UINT16(2),
    UINT32(4),
    UINT64(8),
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
