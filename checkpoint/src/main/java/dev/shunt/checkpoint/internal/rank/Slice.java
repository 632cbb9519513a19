package dev.shunt.checkpoint.internal.rank;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.reshard.Box;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A rank's part of a tensor: some ranges of each dimension, which lie end to end in its own tensor.
 *
 * @param shape of the whole tensor
 */
public record Slice(List<Long> shape, List<List<Range>> ranges) {
    public record Range(long start, long end) {
        public long length() {
            return end - start;
        }
    }

    /** One range of each dimension, and where those start in the rank's own tensor. */
    public record Piece(List<Range> ranges, List<Long> localOffset) {}

    public static Slice of(Box box) {
        long[] offset = box.offset();
        long[] lengths = box.shape();
        return new Slice(
                Arrays.stream(box.globalShape()).boxed().toList(),
                IntStream.range(0, offset.length)
                        .mapToObj(axis -> List.of(new Range(offset[axis], offset[axis] + lengths[axis])))
                        .toList());
    }

    public Slice with(int dimension, List<Range> others) {
        List<List<Range>> changed = new ArrayList<>(ranges);
        changed.set(dimension, others);
        return new Slice(shape, changed);
    }

    public long[] localShape() {
        return ranges.stream()
                .mapToLong(own -> own.stream().mapToLong(Range::length).sum())
                .toArray();
    }

    /** None of them empty. */
    public List<Piece> pieces() {
        List<Piece> pieces = List.of(new Piece(List.of(), List.of()));
        for (List<Range> ofDimension : ranges) {
            List<Piece> longer = new ArrayList<>();
            long offset = 0;
            for (Range range : ofDimension) {
                for (Piece piece : range.length() > 0 ? pieces : List.<Piece>of()) {
                    longer.add(new Piece(plus(piece.ranges, range), plus(piece.localOffset, offset)));
                }
                offset += range.length();
            }
            pieces = longer;
        }
        return pieces;
    }

    /** Where it ends inside a block, in words, if it does. */
    public Optional<String> cutIn(Recipe blocks) {
        for (int axis = 0; axis < shape.size(); axis++) {
            long block = blockAlong(axis, blocks);
            List<Range> own = ranges.get(axis);
            for (Range range : own) {
                boolean endsBoth = range.end == shape.get(axis) && range.equals(own.get(own.size() - 1));
                long boundary = range.start % block != 0 || endsBoth ? range.start : range.end;
                if (range.length() > 0 && boundary % block != 0) {
                    return Optional.of(
                            "a boundary at " + boundary + " of dimension " + axis + ", inside a block of " + block);
                }
            }
        }
        return Optional.empty();
    }

    /** With all of each dimension that is one block, since any part of that has the block's scale. */
    public Slice widenedTo(Recipe blocks) {
        Slice wider = this;
        for (int axis = 0; axis < shape.size(); axis++) {
            if (shape.get(axis) <= blockAlong(axis, blocks) && localShape()[axis] > 0) {
                wider = wider.with(axis, List.of(new Range(0, shape.get(axis))));
            }
        }
        return wider;
    }

    /** That of the scales of a slice which cuts no block. Scales for each row may lack the last dimension. */
    public Slice ofScales(Recipe blocks, int dimensions) {
        List<Long> counts = new ArrayList<>();
        List<List<Range>> ofBlocks = new ArrayList<>();
        for (int axis = 0; axis < dimensions; axis++) {
            long block = blockAlong(axis, blocks);
            counts.add(Sizes.ceilDiv(shape.get(axis), block));
            ofBlocks.add(ranges.get(axis).stream()
                    .map(range -> new Range(Sizes.ceilDiv(range.start, block), Sizes.ceilDiv(range.end, block)))
                    .toList());
        }
        return new Slice(counts, ofBlocks);
    }

    /** Of a tensor that has two elements in each of these. */
    public Slice unpacked() {
        int last = shape.size() - 1;
        return new Slice(plus(shape.subList(0, last), 2 * shape.get(last)), ranges)
                .with(
                        last,
                        ranges.get(last).stream()
                                .map(range -> new Range(2 * range.start, 2 * range.end))
                                .toList());
    }

    private long blockAlong(int axis, Recipe blocks) {
        BlockFormat format = BlockFormat.asLaid(blocks);
        return switch (shape.size() - axis) {
            case 1 -> format.columns();
            case 2 -> format.rows();
            default -> 1;
        };
    }

    private static <T> List<T> plus(List<T> list, T last) {
        return Stream.concat(list.stream(), Stream.of(last)).toList();
    }
}
