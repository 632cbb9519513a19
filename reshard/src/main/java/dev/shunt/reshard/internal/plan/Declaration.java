package dev.shunt.reshard.internal.plan;

import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.ScaleShapes;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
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

    /** Equal for targets that hold the same bytes. */
    String likeness() {
        View scales = quantization == null ? null : quantization.scales();
        ScaleTiling tiling = (scales == null ? view : scales).tiling();
        StringBuilder text = new StringBuilder().append(view.dtype()).append(Arrays.toString(view.shape()));
        if (quantization != null) {
            text.append(Arrays.toString(quantization.blocks()))
                    .append(quantization.scaleBytes())
                    .append(quantization.format().powerOfTwo());
        }
        text.append(tiling == null ? ScaleShapes.UNTILED : tiling.kind());
        parts.forEach(part -> text.append(' ')
                .append(part.tensor().length())
                .append(part.tensor())
                .append(part.box())
                .append(part.localBox()));
        return text.toString();
    }

    /** One of its views, as the whole of a plain tensor. */
    Declaration wholeOf(View own, String tensor, boolean asTarget) {
        long[] origin = new long[own.shape().length];
        return new Declaration(
                entry,
                name,
                asTarget,
                own,
                List.of(new Part(tensor, own.shape(), "", Cuboid.at(origin, own.shape()), origin)),
                null);
    }

    /**
     * This target, for a copy from one server to another. What has scales depends on the layout, so it comes only from
     * a like target.
     */
    public List<Declaration> betweenTargets(boolean asTarget) {
        if (quantization == null && parts.get(0).blocks().isEmpty()) {
            List<Part> typed = parts.stream()
                    .map(part -> new Part(
                            part.tensor() + " as " + view.dtype(),
                            part.globalShape(),
                            "",
                            part.box(),
                            part.localOffset()))
                    .toList();
            return List.of(new Declaration(entry, name, asTarget, view, typed, null));
        }
        String like =
                name + ", laid out as " + UUID.nameUUIDFromBytes(likeness().getBytes(StandardCharsets.UTF_8));
        View scales = quantization == null ? null : quantization.scales();
        return scales == null
                ? List.of(wholeOf(view, like, asTarget))
                : List.of(wholeOf(view, like, asTarget), wholeOf(scales, "the scales of " + like, asTarget));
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
