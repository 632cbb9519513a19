package dev.shunt.reshard.internal.plan;

import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.util.Arrays;

/** The blocks of a local tensor, and the boxes of its scales. */
@SuppressWarnings("ArrayRecordComponent") // never compared or changed
record BlockGrid(long[] lengths) {
    /** For a tensor of a shape that has the recipe's dimension. */
    static BlockGrid of(Recipe recipe, long[] shape) {

        int axis = Math.floorMod(recipe.dimension(), shape.length);
        return new BlockGrid(BlockFormat.of(recipe).lengthsIn(shape.length, axis));
    }

    /** The same part, marked as moving with scales. */
    Part payloadOf(Part part) {
        return new Part(part.tensor(), part.globalShape(), describe(part), part.box(), part.localOffset());
    }

    /** Refuses a part whose boundary is inside a block, of the global tensor or of the local one. */
    Part scalesOf(Part part, long[] localShape) {
        long[] blocks = View.lastOf(lengths, part.box().dimensions(), 1);
        Cuboid local = part.localBox();
        check("", part.box(), part.globalShape(), blocks);
        check("local ", local, localShape, lengths);
        Cuboid box = new Cuboid(
                divided(part.box().from(), blocks), divided(part.box().to(), blocks));
        return new Part(
                part.tensor() + " (scales)",
                divided(part.globalShape(), blocks),
                describe(part),
                box,
                divided(local.from(), lengths));
    }

    private static void check(String which, Cuboid box, long[] shape, long[] blocks) {
        for (int dimension = 0; dimension < blocks.length; dimension++) {
            for (long boundary : new long[] {box.from()[dimension], box.to()[dimension]}) {
                if (boundary % blocks[dimension] != 0 && boundary != shape[dimension]) {
                    throw new IllegalArgumentException(
                            "has a boundary at " + boundary + " of " + which + "dimension " + dimension
                                    + ", inside a block of " + blocks[dimension]
                                    + "; shard at multiples of the block, or reshard unquantized values with a recipe");
                }
            }
        }
    }

    private String describe(Part part) {
        return Arrays.toString(View.lastOf(lengths, part.box().dimensions(), 1));
    }

    private static long[] divided(long[] values, long[] blocks) {
        long[] result = new long[values.length];
        Arrays.setAll(result, dimension -> Sizes.ceilDiv(values[dimension], blocks[dimension]));
        return result;
    }
}
