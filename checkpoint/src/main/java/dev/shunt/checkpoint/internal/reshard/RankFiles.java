package dev.shunt.checkpoint.internal.reshard;

import dev.shunt.checkpoint.internal.model.Fp8Selection;
import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.ModelTensor;
import dev.shunt.checkpoint.internal.model.StoredModel;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.checkpoint.internal.rank.RankMetadata;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.SafetensorsHeader;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** What each target rank's file is to hold. Working that out refuses whatever would stop a reshard midway. */
public final class RankFiles {
    private final StoredModel input;
    private final Placements placements;
    private final List<TensorReshard> reshards;
    private final Optional<Fp8Selection> selection;
    private final List<TensorTransfer> transfers;
    private final List<SafetensorsHeader> headers;

    /** With a recipe, it quantizes the matrices that {@code shunt quantize} would, and stacked experts too. */
    public RankFiles(
            StoredModel input,
            Model model,
            UserRules rules,
            Placements placements,
            Optional<Recipe> recipe,
            boolean dequantized) {
        this.input = input;
        this.placements = placements;
        List<String> candidates = model.tensors().stream()
                .filter(ModelTensor::canBeQuantized)
                .map(ModelTensor::name)
                .toList();
        selection = recipe.map(unused ->
                Fp8Selection.forRankFiles(input.path(), model.roles(input.architecture(), rules), candidates));
        reshards = TensorReshard.of(model, placements, recipe, dequantized, name -> selection
                .orElseThrow()
                .quantizes(name));
        transfers = reshards.stream()
                .flatMap(reshard -> TensorTransfer.of(reshard, placements, input.path()).stream())
                .toList();
        headers = IntStream.range(0, placements.targetRanks())
                .mapToObj(target -> headerOf(target, rules))
                .toList();
    }

    private SafetensorsHeader headerOf(int target, UserRules rules) {
        RankMetadata metadata =
                RankMetadata.create(target, placements.targetRanks(), input.architecture(), rules, input.metadata());
        List<StoredTensor> tensors = new ArrayList<>();
        transfers.forEach(transfer -> tensors.addAll(transfer.recordIn(metadata, target)));
        SafetensorsHeader header = SafetensorsHeader.layOut(tensors, metadata.entries());
        if (header.tensors().size() < tensors.size()) {
            throw new BadFileException(
                    input.path(),
                    "a float tensor's name with " + WeightNames.SCALES_SUFFIX + " is taken, so its scales have none");
        }
        return header;
    }

    /** A line for each tensor. */
    public Stream<String> describe() {
        return reshards.stream().flatMap(reshard -> {
            ModelTensor tensor = reshard.tensor();
            String quantization = selection
                    .flatMap(chosen -> chosen.of(tensor.name()))
                    .map(decision -> decision.quantized() ? "; quantize" : "; spare (" + decision.reason() + ")")
                    .orElse("");
            return Stream.concat(
                    Stream.of(nameOf(tensor) + placements.describe(tensor) + quantization),
                    tensor.scaled().stream()
                            .map(scaled -> nameOf(scaled.scales()) + "follow the blocks of its weight"));
        });
    }

    private static String nameOf(ModelTensor tensor) {
        return tensor.name() + " " + tensor.stored(tensor.lengths()) + ": ";
    }

    StoredModel input() {
        return input;
    }

    Placements placements() {
        return placements;
    }

    List<TensorTransfer> transfers() {
        return transfers;
    }

    List<SafetensorsHeader> headers() {
        return headers;
    }
}
