package dev.shunt.device;

/** The type of a tensor's elements. All are little-endian. */
public enum DType {
    BF16(2),
    FP16(2),
    FP32(4),
    INT32(4),
    INT64(8),
    UINT8(1);

    private final int bytes;

    DType(int bytes) {
        this.bytes = bytes;
    }

    /** The size of one element. */
    public int bytes() {
        return bytes;
    }
}
