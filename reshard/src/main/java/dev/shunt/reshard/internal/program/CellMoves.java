package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.DType;
import dev.shunt.device.internal.Sizes;
import dev.shunt.reshard.internal.plan.BoxTransfer;
import dev.shunt.reshard.internal.plan.ScaleTiling;
import dev.shunt.reshard.internal.plan.TargetQuantization;
import dev.shunt.reshard.internal.plan.View;
import java.util.Arrays;
import java.util.List;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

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

    /** The same, to the wire whatever the way. */
    Move quantizeToWire(long sourceAmaxes) {
        return move(Move.Kind.QUANTIZE, source(), wire(), wire(), grid.cut() ? ownAmaxes(sourceAmaxes) : wire());
    }

    /** Equal for moves that give the same bytes. Those of a cut block depend on the rest of the target too. */
    List<Object> identity() {
        return List.of(
                Copies.identityOf(
                        payloadShape(), payloadOf(source(), transfer.from().dtype())),
                grid.rows(),
                grid.columns(),
                quantization.format(),
                grid.cut() ? requireNonNull(transfer.likeness()) : "");
    }

    /** The same grid of a like target. */
    CellMoves into(View to, TargetQuantization its) {
        BoxTransfer other = new BoxTransfer(
                transfer.from(), transfer.fromIndex(), to, transfer.box(), its, transfer.way(), transfer.likeness());
        return new CellMoves(other, its, grid, addresses);
    }

    /** The elements of the cells, in the order of the wire. */
    long[] payloadShape() {
        return countsAnd(grid.rows(), grid.columns());
    }

    Copies.End payloadAtTarget() {
        return payloadOf(target(), DType.E4M3);
    }

    /** Likewise their scales, each as many times as the target holds it. */
    long[] scaleShape() {
        return countsAnd(scaleRowStride() == 0 ? 1 : grid.rows());
    }

    Copies.End scalesAtTarget() {
        Array scales = scales();
        return new Copies.End(
                scales.address,
                joined(scales.steps, scales.rowStride),
                quantization.format().scaleType());
    }

    /** Of a wire that holds the whole grid. */
    Copies.End scalesOnWire(long wire) {
        long payloadBytes = Arrays.stream(payloadShape()).reduce(1, Math::multiplyExact);
        Copies.End once = Copies.End.dense(
                wire + Sizes.roundUp(payloadBytes, Integer.BYTES),
                countsAnd(),
                quantization.format().scaleType());
        return new Copies.End(once.address(), joined(once.strides(), 0), once.dtype());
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
        return Copies.End.dense(amaxes, blockCounts(), DType.INT32);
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

    private long[] countsAnd(long... inner) {
        return joined(grid.steps().stream().mapToLong(CellGrid.Step::count).toArray(), inner);
    }

    private static Copies.End payloadOf(Array array, DType dtype) {
        return new Copies.End(array.address, joined(array.steps, array.rowStride, array.columnStride), dtype);
    }

    private static long[] joined(long[] outer, long... inner) {
        return LongStream.concat(Arrays.stream(outer), Arrays.stream(inner)).toArray();
    }

    /** A tall block's scale may be held for each of its rows. */
    private long scaleRowStride() {
        ScaleTiling tiling = requireNonNull(quantization.scales()).tiling();
        return tiling == null || tiling.blockRows() == 1 ? 0 : tiling.rowStride();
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
        long rowStride = scaleRowStride();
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
