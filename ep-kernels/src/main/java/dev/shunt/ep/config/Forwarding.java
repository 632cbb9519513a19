package dev.shunt.ep.config;

import dev.shunt.device.DType;
import dev.shunt.ep.config.internal.Limit;
import dev.shunt.internal.Require;

/**
 * Tokens that the caller has quantized. Dispatch moves their payload and scales untouched.
 *
 * @param payloadType that of a {@code [B, H]} tensor; {@code [B, H/2]} for {@link DType#FP4X2}
 * @param scaleType that of a {@code [B, S]} tensor
 * @param scalesPerToken S
 */
public record Forwarding(DType payloadType, DType scaleType, int scalesPerToken) {
    /** Refuses types of more than four bytes. */
    public Forwarding {
        Require.nonNull(payloadType, "payloadType");
        Require.nonNull(scaleType, "scaleType");
        if (payloadType.bytes() > Float.BYTES || scaleType.bytes() > Float.BYTES) {
            throw new IllegalArgumentException("a payload and its scales have elements of at most 4 bytes, but got "
                    + payloadType + " and " + scaleType);
        }
        Limit.SCALES_PER_TOKEN.check(scalesPerToken);
    }
}
