package dev.shunt.reshard.internal.program;

import dev.shunt.reshard.internal.plan.BoxTransfer;
import dev.shunt.reshard.internal.plan.Cuboid;
import dev.shunt.reshard.internal.plan.ScaleTiling;
import dev.shunt.reshard.internal.plan.View;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;

/**
 * A part of a transfer that has even strides at both ends. That is all of it, unless its target is tiled. Both ends
 * find the same parts, in the same order.
 *
 * @param fromOffset in bytes from the view's first element, as the strides are
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
record StridedCopy(long[] shape, long fromOffset, long[] fromStrides, long toOffset, long[] toStrides) {
    private record Axis(long extent, long fromStride, long toStride) {}

    static List<StridedCopy> partsOf(BoxTransfer transfer) {
        View from = transfer.from();
        View to = transfer.to();
        Cuboid box = transfer.box();
        ScaleTiling tiling = to.tiling();
        if (tiling == null) {
            return List.of(new StridedCopy(
                    box.shape(),
                    from.offsetOf(transfer.fromIndex()),
                    from.byteStrides(box.dimensions()),
                    to.offsetOf(box.from()),
                    to.byteStrides(box.dimensions())));
        }
        int row = box.dimensions() - 2;
        List<StridedCopy> parts = new ArrayList<>();
        for (ScaleTiling.Run down : tiling.rowRuns(box.from()[row], box.to()[row])) {
            for (ScaleTiling.Run across : tiling.columnRuns(box.from()[row + 1], box.to()[row + 1])) {
                List<ScaleTiling.Run> runs = new ArrayList<>();
                IntStream.range(0, row)
                        .forEach(outer -> runs.add(ScaleTiling.Run.of(box.from()[outer], box.to()[outer])));
                runs.addAll(List.of(down, across));
                parts.add(of(transfer, runs, new Axis(tiling.rowsIn(down.start()), 0, tiling.rowStride())));
            }
        }
        return parts;
    }

    /** For a rank that can reach it. */
    Copies.End from(BoxTransfer transfer, ToLongFunction<View> addresses) {
        return new Copies.End(
                addresses.applyAsLong(transfer.from()) + fromOffset,
                fromStrides,
                transfer.from().dtype());
    }

    /** Likewise. */
    Copies.End to(BoxTransfer transfer, ToLongFunction<View> addresses) {
        return new Copies.End(
                addresses.applyAsLong(transfer.to()) + toOffset,
                toStrides,
                transfer.to().dtype());
    }

    /** With a run for each dimension of the target. A source that is tiled is tiled alike. */
    private static StridedCopy of(BoxTransfer transfer, List<ScaleTiling.Run> runs, Axis repeats) {
        long[] there = runs.stream().mapToLong(ScaleTiling.Run::start).toArray();
        long[] here = transfer.fromIndex().clone();
        int shift = here.length - there.length;
        for (int dimension = Math.max(0, -shift); dimension < there.length; dimension++) {
            here[dimension + shift] += there[dimension] - transfer.box().from()[dimension];
        }
        List<Axis> axes = new ArrayList<>();
        for (int dimension = 0; dimension < there.length; dimension++) {
            for (ScaleTiling.Digit digit : runs.get(dimension).digits()) {
                if (digit.count() > 1) {
                    axes.add(new Axis(
                            digit.count(),
                            transfer.from().strideFrom(here, dimension + shift, digit.step()),
                            transfer.to().strideFrom(there, dimension, digit.step())));
                }
            }
        }
        axes.add(repeats);
        return new StridedCopy(
                axes.stream().mapToLong(Axis::extent).toArray(),
                transfer.from().placeOf(here),
                axes.stream().mapToLong(Axis::fromStride).toArray(),
                transfer.to().placeOf(there),
                axes.stream().mapToLong(Axis::toStride).toArray());
    }
}
