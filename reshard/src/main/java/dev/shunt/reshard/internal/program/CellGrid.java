package dev.shunt.reshard.internal.program;

import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.internal.plan.Cuboid;
import dev.shunt.reshard.internal.plan.ScaleTiling;
import dev.shunt.reshard.internal.plan.TargetQuantization;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A regular part of a box that is to be quantized: cells of one shape, each within one of the target's blocks. It is
 * all in the target's indices, so both ends of a transfer find the same grids.
 *
 * @param origin the index of its first element
 * @param steps from cell to cell, the outermost first
 * @param rowDimension of a cell's rows; its columns are along the last. -1 for a vector.
 * @param cut whether a cell is less than its block, so that the block's amax must be agreed on first
 */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
record CellGrid(long[] origin, List<Step> steps, int rowDimension, int rows, int columns, boolean cut) {
    private static final int OCTET = 8;

    /** {@code count} cells along a dimension, each {@code elements} further on: in another block, or in the same. */
    record Step(int dimension, long count, long elements, boolean toNextBlock) {}

    /** Along one dimension: some blocks, or the same part of each, as a number of cells. */
    private record Span(long start, List<ScaleTiling.Digit> blocks, long cells, long cellLength, boolean cut) {
        /** With no cell longer than {@code most}. */
        List<Span> within(long most) {
            if (cellLength <= most) {
                return List.of(this);
            }
            long rest = cellLength % most;
            Span even = new Span(start, blocks, cellLength / most, most, true);
            return rest == 0
                    ? List.of(even)
                    : List.of(even, new Span(start + cellLength - rest, blocks, 1, rest, true));
        }
    }

    /** No cell has more than {@code mostElements}, which is at least 8. */
    static List<CellGrid> of(Cuboid box, long[] shape, TargetQuantization quantization, int mostElements) {
        long[] blocks = quantization.blocks();
        int last = shape.length - 1;
        int rowDimension = IntStream.range(0, last)
                .filter(dimension -> blocks[dimension] > 1)
                .findFirst()
                .orElse(last - 1);
        List<CellGrid> grids = new ArrayList<>();
        for (Span wide : spansOf(box, shape, quantization, last)) {
            for (Span across : wide.within((long) mostElements / OCTET * OCTET)) {
                for (Span tall : spansOf(box, shape, quantization, rowDimension)) {
                    for (Span down : tall.within(mostElements / across.cellLength)) {
                        grids.add(of(box, blocks, rowDimension, down, across));
                    }
                }
            }
        }
        return grids;
    }

    private static CellGrid of(Cuboid box, long[] blocks, int rowDimension, Span down, Span across) {
        long[] origin = box.from().clone();
        List<Step> steps = new ArrayList<>();
        for (int dimension = 0; dimension < origin.length; dimension++) {
            if (dimension == rowDimension || dimension == origin.length - 1) {
                Span span = dimension == rowDimension ? down : across;
                origin[dimension] = span.start;
                for (ScaleTiling.Digit digit : span.blocks) {
                    steps.add(new Step(dimension, digit.count(), digit.step() * blocks[dimension], true));
                }
                steps.add(new Step(dimension, span.cells, span.cellLength, false));
            } else {
                steps.add(new Step(dimension, box.length(dimension), 1, true));
            }
        }
        steps.removeIf(step -> step.count == 1);
        return new CellGrid(
                origin, steps, rowDimension, (int) down.cellLength, (int) across.cellLength, down.cut || across.cut);
    }

    /** The part of a block that the box starts in, its whole blocks, and the part that it ends in. */
    private static List<Span> spansOf(Cuboid box, long[] shape, TargetQuantization quantization, int dimension) {
        if (dimension < 0) {
            return List.of(new Span(0, List.of(), 1, 1, false));
        }
        long block = quantization.blocks()[dimension];
        long from = box.from()[dimension];
        long to = box.to()[dimension];
        long firstWhole = Math.min(Sizes.roundUp(from, block), to);
        long whole = (to - firstWhole) / block;
        long tail = firstWhole + whole * block;
        List<Span> spans = new ArrayList<>(List.of(new Span(from, List.of(), 1, firstWhole - from, true)));
        if (whole > 0) {
            quantization
                    .runsOf(dimension, firstWhole / block, tail / block)
                    .forEach(run -> spans.add(new Span(run.start() * block, run.digits(), 1, block, false)));
        }
        spans.add(new Span(tail, List.of(), 1, to - tail, to != shape[dimension]));
        spans.removeIf(span -> span.cellLength == 0);
        return spans;
    }

    /** The steps from block to block. */
    List<Step> blockSteps() {
        return steps.stream().filter(Step::toNextBlock).toList();
    }
}
