package dev.shunt.reshard.internal.plan;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.internal.ScaleShapes;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * How packed or swizzled scales lie in a matrix. Strides cannot say that, but they can for each of a few runs.
 *
 * @param kind one of those of {@link ScaleShapes}, whose strides the next two are
 * @param blockRows how many rows of the payload share a scale, which the matrix holds for each of them
 * @param rows of the payload
 */
public record ScaleTiling(int kind, long rowStride, long columnStride, int blockRows, long rows) {
    /** A digit of an index: {@code count} values, {@code step} apart. */
    public record Digit(long count, long step) {}

    /** The indices from {@code start} that some digits reach, the outermost first. Each digit has an even stride. */
    public record Run(long start, List<Digit> digits) {
        public static Run of(long from, long to) {
            return new Run(from, List.of(new Digit(to - from, 1)));
        }
    }

    /** Of a block's scale, for the block's first row. */
    long offsetOf(long row, long column) {
        return ScaleShapes.rowOffset(kind, row * blockRows, rowStride)
                + ScaleShapes.columnOffset(kind, column, columnStride);
    }

    /** The rows of the payload in a row of blocks. */
    public long rowsIn(long row) {
        return Math.min(blockRows, rows - row * blockRows);
    }

    /** Some rows of blocks. Those of one run are equally tall. */
    public List<Run> rowRuns(long from, long to) {
        if (kind == ScaleShapes.SWIZZLED) {
            return runsOf(from, to, List.of(ScaleShapes.TILE_ROWS, ScaleShapes.RUN_ROWS, 1));
        }
        long whole = Math.max(from, Math.min(to, rows / blockRows));
        List<Run> runs = new ArrayList<>(runsOf(from, whole, List.of(1)));
        runs.addAll(runsOf(whole, to, List.of(1)));
        return runs;
    }

    public List<Run> columnRuns(long from, long to) {
        return runsOf(from, to, List.of(ScaleShapes.PER_WORD, 1));
    }

    /** What comes before the whole multiples of the first step, those, and the rest. The last step is 1. */
    private static List<Run> runsOf(long from, long to, List<Integer> steps) {
        if (from == to) {
            return List.of();
        }
        int step = steps.get(0);
        List<Integer> inner = steps.subList(1, steps.size());
        long first = Math.min(Sizes.roundUp(from, step), to);
        long end = first + (to - first) / step * step;
        List<Run> runs = new ArrayList<>(runsOf(from, first, inner));
        if (end > first) {
            List<Digit> digits = IntStream.range(0, steps.size())
                    .mapToObj(index -> new Digit(
                            (index == 0 ? end - first : steps.get(index - 1)) / steps.get(index), steps.get(index)))
                    .toList();
            runs.add(new Run(first, digits));
        }
        runs.addAll(runsOf(end, to, inner));
        return runs;
    }
}
