package dev.shunt.reshard;

import static dev.shunt.reshard.internal.plan.PlanErrors.explained;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.quant.internal.BlockFormat;
import dev.shunt.quant.internal.ScaleShapes;
import dev.shunt.reshard.internal.plan.Aliasing;
import dev.shunt.reshard.internal.plan.Declaration;
import dev.shunt.reshard.internal.plan.Part;
import dev.shunt.reshard.internal.plan.RankDeclarations;
import dev.shunt.reshard.internal.plan.ScaleTiling;
import dev.shunt.reshard.internal.plan.View;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Checks what one rank can of its own entries, and describes them for the planner. */
final class DeclarationBuilder {
    private static final int MOST_ENTRIES = 250_000;

    private final CommunicatorImpl comm;
    private final Request request;
    private final List<String> rounded = new ArrayList<>();
    private final List<Declaration> declarations = new ArrayList<>();
    private final List<String> errors = new ArrayList<>();

    // By slot.
    private final List<Tensor> tensors = new ArrayList<>();

    DeclarationBuilder(CommunicatorImpl comm, Request request) {
        this.comm = comm;
        this.request = request;
        List<Entry> entries = request.entries();
        errors.addAll(request.errors());
        if (entries.size() > MOST_ENTRIES) {
            errors.add("rank " + comm.rank() + " has " + entries.size() + " entries, but the limit is " + MOST_ENTRIES
                    + "; build several plans");
            return;
        }
        for (int index = 0; index < entries.size(); index++) {
            for (boolean isTarget : new boolean[] {false, true}) {
                try {
                    declare(index, entries.get(index), isTarget);
                } catch (IllegalArgumentException e) {
                    errors.add(Declaration.describe(index, entries.get(index).name(), comm.rank(), isTarget) + " "
                            + e.getMessage());
                }
            }
        }
        errors.addAll(Aliasing.errorsIn(declarations, this::addressOf));
    }

    RankDeclarations declared() {
        if (request.role() == Request.Role.AS_DECLARED) {
            return new RankDeclarations(declarations, errors, rounded);
        }
        boolean takes = request.role() == Request.Role.TAKES_TARGETS;
        return new RankDeclarations(
                declarations.stream()
                        .filter(Declaration::isTarget)
                        .flatMap(target -> target.betweenTargets(takes).stream())
                        .toList(),
                errors);
    }

    List<Tensor> tensors() {
        return tensors;
    }

    /** Of one of this rank's views, or of an intranode rank's that is in a window. */
    long addressOf(View view) {
        return view.rank() == comm.rank()
                ? tensors.get(view.slot()).address()
                : comm.windows().addressOf(view.rank(), view.windowOffset());
    }

    private void declare(int index, Entry entry, boolean isTarget) {
        Shard shard = isTarget ? entry.target() : entry.source();
        View view = viewOf(shard);
        List<Part> parts = ShardParts.of(shard, entry.name(), view, request.place());
        if (parts.isEmpty()) {
            return;
        }
        if (entry.kind() == Entry.Kind.ROUNDED) {
            parts.forEach(part -> rounded.add(part.tensor()));
        }
        Recipe recipe = entry.recipe();
        boolean keepsScales = recipe != null && (entry.isScaled() || (isTarget && view.dtype() == DType.E4M3));
        if (shard.scaled.isPresent() != keepsScales) {
            throw new IllegalArgumentException(
                    keepsScales
                            ? "needs scales; use Shard.withScales"
                            : "has scales, which only a scaled reshard moves,"
                                    + " and only an E4M3 target of a quantized one keeps");
        }
        Declaration plain = new Declaration(index, entry.name(), isTarget, view, parts, null);
        if (recipe == null || (!entry.isScaled() && !isTarget)) {
            declarations.add(plain);
            return;
        }

        explained(() -> recipe.scaleShape(view.shape()));
        if (entry.isScaled()) {
            Quantized scaled = shard.scaled.orElseThrow();
            if (!isTarget && ScaleShapes.isTiled(scaled.scaleLayout())) {
                throw new IllegalArgumentException("has " + scaled.scaleLayout()
                        + " scales, which only a target may; use ROW_MAJOR or COLUMN_MAJOR");
            }
            // The payload is moved as it lies, and two FP4 values are one element of it.
            Recipe blocks = view.dtype() == DType.FP4X2 && recipe.payloadType() == DType.FP4X2
                    ? Recipe.fp8(1, recipe.blockColumns() / 2)
                    : recipe;
            boolean holdsBytes =
                    ScaleShapes.isTiled(scaled.scaleLayout()) && scaled.scales().dtype() != DType.E4M3;
            DType type =
                    !holdsBytes ? scaled.scales().dtype() : recipe.scaleType() == DType.E4M3 ? DType.E4M3 : DType.E8M0;
            declarations.addAll(plain.withScales(blocks, scalesOf(scaled, type, blocks, view.shape())));
            return;
        }
        if (BlockFormat.of(recipe).rule() != BlockFormat.Rule.BLOCKS) {
            throw new IllegalArgumentException("is to be quantized by " + recipe
                    + ", but reshard does that only by fp8(rows, columns) and mxfp8(); use a "
                    + "Quantizer first, and a scaled reshard");
        }
        if (parts.stream().mapToLong(part -> part.box().volume()).sum()
                < Arrays.stream(view.shape()).reduce(1, Math::multiplyExact)) {
            throw new IllegalArgumentException(
                    "is quantized as a whole, but its boxes leave part of it out; name all of it");
        }
        declarations.add(plain.quantizedBy(
                recipe,
                shard.scaled
                        .map(scaled -> scalesOf(scaled, recipe.scaleType(), recipe, view.shape()))
                        .orElse(null)));
    }

    private View viewOf(Shard shard) {
        Tensor memory = shard.tensor;
        if (shard.strided.isEmpty()) {
            return viewOf(memory, memory.dtype(), memory.shape(), View.denseStrides(memory.shape()));
        }
        long[] shape =
                shard.strided.get().shape().stream().mapToLong(Long::longValue).toArray();
        long[] strides = shard.strided.get().strides().stream()
                .mapToLong(Long::longValue)
                .toArray();
        long bytes = explained(() -> DenseTensor.bytesOf(memory.dtype(), shape));
        boolean sound = strides.length == shape.length && Arrays.stream(strides).allMatch(stride -> stride >= 0);
        double reach = !sound
                ? 0
                : IntStream.range(0, shape.length)
                                .mapToDouble(d -> (shape[d] - 1.0) * strides[d])
                                .sum()
                        + 1;
        if (!sound || (bytes > 0 && reach * memory.dtype().bytes() > (double) memory.bytes())) {
            throw new IllegalArgumentException(
                    "needs a stride for each dimension, none negative, that keeps it inside " + memory
                            + ", but has shape " + Arrays.toString(shape) + " and strides " + Arrays.toString(strides));
        }
        return viewOf(memory, memory.dtype(), shape, strides);
    }

    private View scalesOf(Quantized scaled, DType type, Recipe recipe, long[] payloadShape) {
        Tensor scales = scaled.scales();
        ScaleLayout layout = scaled.scaleLayout();
        long[] held = explained(() -> ScaleShapes.heldFor(layout, recipe, payloadShape));
        if (!explained(() -> ScaleShapes.fits(scales, layout, type, held, held.length))) {
            throw new IllegalArgumentException("needs scales of "
                    + explained(() -> ScaleShapes.describe(layout, type, held, held.length)) + ", but has " + scales);
        }
        long[] shape = recipe.scaleShape(payloadShape);
        long[] strides = View.denseStrides(scales.shape());
        DType moved = type == DType.UINT8 ? DType.E8M0 : type;
        if (layout == ScaleLayout.ROW_MAJOR) {
            return viewOf(scales, moved, shape, strides);
        }
        int row = shape.length - 2;
        long rowStride = ScaleShapes.rowStride(scales, layout);
        long columnStride = ScaleShapes.columnStride(scales, layout);
        if (layout == ScaleLayout.COLUMN_MAJOR) {
            strides[row] = rowStride;
            strides[row + 1] = columnStride;
            return viewOf(scales, moved, shape, strides);
        }
        int blockRows = (int) Math.min(recipe.blockRows(), held[row]);
        Arrays.setAll(
                strides,
                dimension -> dimension > row
                        ? 1
                        : strides[dimension] * scales.dtype().bytes());
        strides[row] = Sizes.roundUp(shape[row + 1], ScaleShapes.PER_WORD) * blockRows;
        return viewOf(scales, moved, shape, strides)
                .tiledBy(new ScaleTiling(ScaleShapes.tilingOf(layout), rowStride, columnStride, blockRows, held[row]));
    }

    private View viewOf(Tensor memory, DType dtype, long[] shape, long[] strides) {
        if (DenseTensor.of(memory).isClosed()) {
            throw new IllegalArgumentException("has been closed");
        }
        if (!DenseTensor.of(memory).isReachedBy(comm.device())) {
            throw new IllegalArgumentException("is not in the memory of " + comm.device());
        }
        tensors.add(memory);
        return new View(comm.rank(), tensors.size() - 1, comm.windows().windowOffsetOf(memory), dtype, shape, strides);
    }
}
