package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.checkpoint.internal.rank.RankMetadata;
import dev.shunt.checkpoint.internal.rank.Slice;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.IntFunction;

/**
 * A stored tensor's way to the rank files. A weight and its scales each have their own.
 *
 * @param slices the part for each target, counted from 0
 * @param recipe if it is quantized on the way
 * @param keepsFp8 whether it then stays so
 */
record TensorTransfer(
        ModelTensor tensor,
        MeshPlacement source,
        IntFunction<Optional<Slice>> slices,
        Optional<Recipe> recipe,
        boolean keepsFp8) {
    /** That of a tensor, and that of its scales if it has any. */
    static List<TensorTransfer> of(TensorReshard reshard, Placements placements, Path input) {
        ModelTensor tensor = reshard.tensor();
        TensorTransfer payload = new TensorTransfer(
                tensor,
                reshard.source(),
                target -> placements.sliceOf(tensor, target),
                reshard.recipe(),
                reshard.keepsFp8());
        return tensor.scaled()
                .map(scaled -> List.of(payload, payload.ofScales(scaled, input)))
                .orElse(List.of(payload));
    }

    private TensorTransfer ofScales(ModelTensor.Scaled scaled, Path input) {
        IntFunction<Optional<Slice>> ofBlocks = target -> slices.apply(target).map(slice -> {
            Slice wider = slice.widenedTo(scaled.blocks());
            wider.cutIn(scaled.blocks()).ifPresent(cut -> {
                throw new BadFileException(
                        input,
                        "tensor '" + tensor.name() + "': the target on rank " + target + " has " + cut
                                + "; split it fewer ways, or dequantize it first and use --recipe");
            });
            return wider.ofScales(scaled.blocks(), scaled.scales().shape().size());
        });
        return new TensorTransfer(scaled.scales(), source.fittedTo(scaled.scales()), ofBlocks, Optional.empty(), false);
    }

    /** What a target's file gets, which is noted in its metadata. */
    List<StoredTensor> recordIn(RankMetadata metadata, int target) {
        return slices.apply(target)
                .map(slice -> {
                    StoredTensor local = tensor.stored(slice.localShape());
                    boolean packed = tensor.type() == StoredType.F4;
                    metadata.put(
                            tensor.name(),
                            packed ? slice.unpacked() : slice,
                            tensor.scaled().filter(scaled -> !scaled.guessed()).map(ModelTensor.Scaled::blocks));
                    if (!keepsFp8) {
                        return List.of(local);
                    }
                    metadata.addScales(tensor.name(), scalesName(), recipe.orElseThrow());
                    return WeightNames.quantized(local, recipe.orElseThrow());
                })
                .orElse(List.of());
    }

    /** That of the scales which its recipe makes. */
    String scalesName() {
        return tensor.name() + WeightNames.SCALES_SUFFIX;
    }
}
