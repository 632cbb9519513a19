package dev.shunt.quant.internal;

import dev.shunt.device.internal.Sizes;

/**
 * A row with scales, as it lies in staging and on the network. The device half is {@code ep/rows.cuh}.
 *
 * <pre>
 * | payload | scales | factor, if any |      each padded to 16 bytes
 * </pre>
 */
public final class WireRow {
    static final int PART_BYTES = 16;

    private WireRow() {}

    public static int scalesOffset(int payloadBytes) {
        return (int) Sizes.roundUp(payloadBytes, PART_BYTES);
    }

    /** Which is the size of a row that has no factor. */
    public static int factorOffset(int payloadBytes, int scaleBytes) {
        return scalesOffset(payloadBytes) + (int) Sizes.roundUp(scaleBytes, PART_BYTES);
    }
}
