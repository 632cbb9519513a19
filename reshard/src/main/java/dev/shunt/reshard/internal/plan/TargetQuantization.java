package dev.shunt.reshard.internal.plan;

import dev.shunt.quant.internal.BlockFormat;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * How a target is quantized.
 *
 * @param axis the one of its {@code dimensions} that a block's columns lie along
 * @param scales where it keeps them; null if it is dequantized
 */
public record TargetQuantization(
        BlockFormat format,
        int dimensions,
        int axis,
        @Nullable View scales) {
    /** The length of a block in each dimension. */
    public long[] blocks() {
        return format.lengthsIn(dimensions, axis);
    }

    public int scaleBytes() {
        return format.scaleType().bytes();
    }

    public long[] scaleShape(long[] shape) {
        return format.scaleShape(shape, axis);
    }

    /** Some blocks along a dimension, in runs whose scales have even strides. */
    public List<ScaleTiling.Run> runsOf(int dimension, long from, long to) {
        return scales == null ? List.of(ScaleTiling.Run.of(from, to)) : scales.runsOf(dimension, from, to);
    }

    TargetQuantization onRank(int rank) {
        return scales == null ? this : new TargetQuantization(format, dimensions, axis, scales.onRank(rank));
    }

    /** About what some elements of a target of this shape take on a link. */
    long wireBytes(long elements, long[] shape) {
        long[] scaleShape = scaleShape(shape);
        double scalesPerElement = 1;
        for (int dimension = 0; dimension < shape.length; dimension++) {
            scalesPerElement *= (double) scaleShape[dimension] / shape[dimension];
        }
        return elements + Math.round(elements * scalesPerElement * scaleBytes());
    }
}
