package dev.shunt.checkpoint.internal.model;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/** What the shape of a weight's scales says of its blocks. */
public final class BlockSizes {
    private static final List<Long> USUAL_BLOCKS = List.of(128L, 32L, 64L, 16L, 256L);

    private BlockSizes() {}

    public static List<Long> scaleShapeOf(List<Long> weight, Recipe blocks) {
        return Arrays.stream(blocks.scaleShape(
                        weight.stream().mapToLong(Long::longValue).toArray()))
                .boxed()
                .toList();
    }

    /** Scales may leave out the last dimensions, where those would have one. A single one may serve a whole stack. */
    public static boolean fit(List<Long> weight, List<Long> scales, Recipe blocks) {
        if (weight.isEmpty()) {
            return false;
        }
        List<Long> wanted = scaleShapeOf(weight, blocks);
        return padded(scales, weight.size()).equals(wanted)
                || (isOne(scales) && isOne(wanted.subList(Math.max(0, wanted.size() - 2), wanted.size())));
    }

    /** The blocks, if the shapes allow no others: each side is one element, or the whole dimension. */
    public static Optional<Recipe> implied(List<Long> weight, List<Long> scales) {
        int whole = Recipe.WHOLE;
        return Stream.of(Recipe.fp8(whole, whole), Recipe.fp8(1, whole), Recipe.fp8(whole, 1), Recipe.fp8(1, 1))
                .filter(blocks -> fit(weight, scales, blocks))
                .findFirst();
    }

    /** The most usual blocks that fit, or else the least. */
    static Optional<Recipe> likeliest(List<Long> weight, List<Long> scales) {
        int last = weight.size() - 1;
        if (last < 0 || scales.size() != weight.size()) {
            return Optional.empty();
        }
        Recipe blocks = Recipe.fp8(
                last == 0 ? 1 : blockLength(weight.get(last - 1), scales.get(last - 1)),
                blockLength(weight.get(last), scales.get(last)));
        return Optional.of(blocks).filter(recipe -> fit(weight, scales, recipe));
    }

    private static int blockLength(long elements, long scales) {
        long length = Math.max(1, elements);
        long count = Math.max(1, scales);
        return USUAL_BLOCKS.stream()
                .filter(block -> count < length && Sizes.ceilDiv(length, block) == count)
                .findFirst()
                .orElse(Math.min(Recipe.WHOLE, Sizes.ceilDiv(length, count)))
                .intValue();
    }

    private static List<Long> padded(List<Long> shape, int dimensions) {
        return Stream.concat(shape.stream(), Stream.generate(() -> 1L))
                .limit(Math.max(shape.size(), dimensions))
                .toList();
    }

    public static boolean isOne(List<Long> shape) {
        return shape.stream().allMatch(length -> length == 1);
    }
}
