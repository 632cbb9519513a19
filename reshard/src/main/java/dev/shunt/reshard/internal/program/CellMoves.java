package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.DType;
import dev.shunt.reshard.internal.plan.BoxTransfer;
import dev.shunt.reshard.internal.plan.ScaleTiling;
import dev.shunt.reshard.internal.plan.TargetQuantization;
import dev.shunt.reshard.internal.plan.View;
import java.util.Arrays;
import java.util.List;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;

/** Makes the moves of one grid of a transfer that is quantized. Each is for the rank that can reach its arrays. */
record CellMoves(BoxTransfer transfer, TargetQuantization quantization, CellGrid grid, ToLongFunction<View> addresses) {
    private static final int OCTET = 8;

    /** Where an array's first cell is, the bytes of each of the grid's steps, and those within a cell. */
    @SuppressWarnings("ArrayRecordComponent") // never compared or changed
    private record Array(long address, long[] steps, long rowStride, long columnStride, int elementBytes) {}

    /** The size of the source's amaxes: one for each block that the grid touches. */
    long sourceAmaxBytes() {
        return Arrays.stream(blockCounts()).reduce(Integer.BYTES, Math::multiplyExact);
    }

    Move measure(long sourceAmaxes) {
        return move(Move.Kind.AMAX, source(), wire(), wire(), ownAmaxes(sourceAmaxes));
    }

    /** {@code sourceAmaxes} counts only if the grid is cut. */
    Move quantize(long sourceAmaxes) {
        boolean staged = transfer.way() == BoxTransfer.Way.STAGED;
        Array amaxes = grid.cut() ? ownAmaxes(sourceAmaxes) : wire();
        return move(Move.Kind.QUANTIZE, source(), staged ? wire() : target(), staged ? wire() : scales(), amaxes);
    }

    Move unpack() {
        return quantization.scales() == null
                ? move(Move.Kind.DEQUANTIZE, wire(), target(), wire(), wire())
                : move(Move.Kind.PLACE, wire(), target(), scales(), wire());
    }

    long[] blockCounts() {
        return grid.blockSteps().stream().mapToLong(CellGrid.Step::count).toArray();
    }

    /** The amaxes of the grid's blocks, as the source keeps them. */
    Copies.End atSource(long amaxes) {
        long[] strides = Arrays.stream(View.denseStrides(blockCounts()))
                .map(stride -> stride * Integer.BYTES)
                .toArray();
        return new Copies.End(amaxes, strides, DType.INT32);
    }

    /** The same, among the target's: those have the shape of its scales. */
    Copies.End atTarget(long amaxes) {
        long[] shape = quantization.scaleShape(transfer.to().shape());
        View all = new View(0, 0, -1, DType.INT32, shape, View.denseStrides(shape));
        long[] strides = all.byteStrides(shape.length);
        return new Copies.End(
                amaxes + all.offsetOf(firstBlock()),
                grid.blockSteps().stream()
                        .mapToLong(step -> blocksIn(step) * strides[step.dimension()])
                        .toArray(),
                DType.INT32);
    }

    private Array source() {
        View from = transfer.from();
        long[] strides = from.byteStrides(grid.origin().length);
        long address = addresses.applyAsLong(from) + from.offsetOf(transfer.fromIndex());
        for (int dimension = 0; dimension < strides.length; dimension++) {
            address += (grid.origin()[dimension] - transfer.box().from()[dimension]) * strides[dimension];
        }
        return elementsAt(address, strides, from.dtype());
    }

    private Array target() {
        View to = transfer.to();
        return elementsAt(
                addresses.applyAsLong(to) + to.offsetOf(grid.origin()),
                to.byteStrides(grid.origin().length),
                to.dtype());
    }

    private Array elementsAt(long address, long[] strides, DType dtype) {
        return new Array(
                address,
                grid.steps().stream()
                        .mapToLong(step -> step.elements() * strides[step.dimension()])
                        .toArray(),
                grid.rows() == 1 ? 0 : strides[grid.rowDimension()],
                strides[strides.length - 1],
                dtype.bytes());
    }

    private Array scales() {
        View scales = requireNonNull(quantization.scales());
        ScaleTiling tiling = scales.tiling();
        // A tall block's scale may be held for each of its rows.
        long rowStride = tiling == null || tiling.blockRows() == 1 ? 0 : tiling.rowStride();
        long[] steps = grid.steps().stream()
                .mapToLong(step -> step.toNextBlock()
                        ? scales.strideFrom(firstBlock(), step.dimension(), blocksIn(step))
                        : step.dimension() == grid.rowDimension() ? step.elements() * rowStride : 0)
                .toArray();
        long row = rowStride == 0
                ? 0
                : grid.origin()[grid.rowDimension()] % quantization.blocks()[grid.rowDimension()];
        return new Array(
                addresses.applyAsLong(scales) + scales.placeOf(firstBlock()) + row * rowStride,
                steps,
                rowStride,
                0,
                quantization.scaleBytes());
    }

    private long blocksIn(CellGrid.Step step) {
        return step.elements() / quantization.blocks()[step.dimension()];
    }

    private Array ownAmaxes(long address) {
        long[] strides = atSource(address).strides();
        long[] steps = grid.steps().stream()
                .mapToLong(
                        step -> step.toNextBlock() ? strides[grid.blockSteps().indexOf(step)] : 0)
                .toArray();
        return new Array(address, steps, 0, 0, Integer.BYTES);
    }

    private Array wire() {
        return new Array(Move.WIRE, new long[grid.steps().size()], grid.columns(), 1, 1);
    }

    private long[] firstBlock() {
        long[] index = grid.origin().clone();
        Arrays.setAll(
                index, dimension -> grid.origin()[dimension] / quantization.blocks()[dimension]);
        return index;
    }

    private Move move(Move.Kind kind, Array... arrays) {
        long[] bases = Arrays.stream(arrays).mapToLong(Array::address).toArray();
        List<Move.Axis> axes = Move.merged(IntStream.range(0, grid.steps().size())
                .mapToObj(step -> new Move.Axis(
                        grid.steps().get(step).count(),
                        Arrays.stream(arrays)
                                .mapToLong(array -> array.steps[step])
                                .toArray()))
                .toList());
        boolean wide = grid.columns() % OCTET == 0
                && IntStream.of(Move.FROM, Move.TO).allMatch(index -> {
                    Array array = arrays[index];
                    int access = Math.min(Move.GRAIN, OCTET * array.elementBytes);
                    return array.columnStride == array.elementBytes
                            && array.rowStride % access == 0
                            && Move.isAligned(bases, axes, index, access);
                });
        Array from = arrays[Move.FROM];
        Array to = arrays[Move.TO];
        Move.Cell cell = new Move.Cell(
                grid.rows(),
                grid.columns(),
                new long[] {from.rowStride, to.rowStride},
                new long[] {from.columnStride, to.columnStride},
                quantization.scaleBytes(),
                arrays[Move.SCALES].address != Move.WIRE && arrays[Move.SCALES].rowStride != 0 ? grid.rows() : 1,
                quantization.format().powerOfTwo());
        return new Move(kind, bases, axes, wide ? OCTET : 1, transfer.from().dtype(), cell);
    }
}
