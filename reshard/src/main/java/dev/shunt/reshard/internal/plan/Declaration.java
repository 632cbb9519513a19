package dev.shunt.reshard.internal.plan;

import dev.shunt.quant.Recipe;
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
        BlockGrid blocking = BlockGrid.of(blocks, view.shape());
        List<Part> ofScales = parts.stream()
                .map(part -> blocking.scalesOf(part, view.shape()))
                .toList();
        return List.of(
                new Declaration(
                        entry,
                        name,
                        isTarget,
                        view,
                        parts.stream().map(blocking::payloadOf).toList(),
                        null),
                new Declaration(entry, name, isTarget, scales, ofScales, null));
    }

    /** This target, quantized. Without {@code scales} it is dequantized again. */
    public Declaration quantizedBy(Recipe recipe, @Nullable View scales) {
        long[] blocks = BlockGrid.of(recipe, view.shape()).lengths();
        return new Declaration(
                entry,
                name,
                isTarget,
                view,
                parts,
                new TargetQuantization(blocks, recipe.scaleType().bytes(), recipe.roundsScales(), scales));
    }

    Declaration onRank(int other) {
        View scales = quantization == null ? null : quantization.scales();
        TargetQuantization moved = quantization == null || scales == null
                ? quantization
                : new TargetQuantization(
                        quantization.blocks(),
                        quantization.scaleBytes(),
                        quantization.powerOfTwo(),
                        scales.onRank(other));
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
