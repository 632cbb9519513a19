package dev.shunt.reshard.internal.plan;

import dev.shunt.device.internal.Sizes;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * How a target is quantized.
 *
 * @param blocks the length of a block in each of its dimensions
 * @param scales where it keeps them; null if it is dequantized
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
public record TargetQuantization(
        long[] blocks,
        int scaleBytes,
        boolean powerOfTwo,
        @Nullable View scales) {
    public long[] scaleShape(long[] shape) {
        long[] scaleShape = shape.clone();
        Arrays.setAll(scaleShape, dimension -> Sizes.ceilDiv(shape[dimension], blocks[dimension]));
        return scaleShape;
    }

    /** About what some elements of a target of this shape take on a link. */
    long wireBytes(long elements, long[] shape) {
        double scalesPerElement = 1;
        for (int dimension = 0; dimension < shape.length; dimension++) {
            scalesPerElement *= (double) Sizes.ceilDiv(shape[dimension], blocks[dimension]) / shape[dimension];
        }
        return elements + Math.round(elements * scalesPerElement * scaleBytes);
    }
}
