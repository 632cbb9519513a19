package dev.shunt.reshard.internal.plan;

import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One local tensor that a rank holds or wants.
 *
 * @param entry the index of its entry in that rank's plan
 * @param parts none of them empty
 * @param quantization for a target that is to be quantized
 */
public record Declaration(
        int entry,
        String name,
        boolean isTarget,
        View view,
        List<Part> parts,
        @Nullable TargetQuantization quantization) {
    public int rank() {
        return view.rank();
    }

    /** This one as a payload, and its scales as a tensor of their own. Refuses a boundary inside a block. */
    public List<Declaration> withScales(Recipe blocks, View scales) {
        BlockGrid grid = BlockGrid.of(blocks, view.shape());
        List<Part> ofScales =
                parts.stream().map(part -> grid.scalesOf(part, view.shape())).toList();
        return List.of(
                new Declaration(
                        entry,
                        name,
                        isTarget,
                        view,
                        parts.stream().map(grid::payloadOf).toList(),
                        null),
                new Declaration(entry, name, isTarget, scales, ofScales, null));
    }

    /** This target, quantized. Without {@code scales} it is dequantized again. */
    public Declaration quantizedBy(Recipe recipe, @Nullable View scales) {
        int dimensions = view.shape().length;
        TargetQuantization by = new TargetQuantization(
                BlockFormat.of(recipe), dimensions, Math.floorMod(recipe.dimension(), dimensions), scales);
        return new Declaration(entry, name, isTarget, view, parts, by);
    }

    Declaration onRank(int other) {
        TargetQuantization moved = quantization == null ? null : quantization.onRank(other);
        return new Declaration(entry, name, isTarget, view.onRank(other), parts, moved);
    }

    /** How an error begins. */
    public static String describe(int entry, String name, int rank, boolean isTarget) {
        return "entry " + entry + " '" + name + "': the " + (isTarget ? "target" : "source") + " on rank " + rank;
    }

    @Override
    public String toString() {
        return describe(entry, name, rank(), isTarget);
    }
}
