package dev.shunt.checkpoint.internal.convert;

import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.ModelConfig;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.lang.System.Logger.Level;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.regex.Pattern;

/** How one checkpoint is to become another. Making one refuses whatever would stop it midway. */
public final class Conversion {
    private static final System.Logger LOG = System.getLogger("dev.shunt");

    private final Checkpoint input;
    private final List<TensorTask> tasks;
    private final Optional<ObjectNode> config;

    /**
     * Which tensors are quantized, by a search of their names.
     *
     * @param include if there are any, only these; and even if a folder's would be spared
     * @param exclude never these
     */
    public record Selection(List<Pattern> include, List<Pattern> exclude) {
        boolean chooses(String name, boolean inFolder) {
            Predicate<Pattern> matches = pattern -> pattern.matcher(name).find();
            boolean wanted = include.isEmpty()
                    ? !inFolder || !WeightNames.isSensitive(name)
                    : include.stream().anyMatch(matches);
            return wanted && exclude.stream().noneMatch(matches);
        }
    }

    private Conversion(Checkpoint input, List<TensorTask> tasks, Optional<ObjectNode> config) {
        this.input = input;
        this.tasks = tasks;
        this.config = config;
        for (TensorTask task : tasks) {
            if (task instanceof TensorTask.Recode recode && recode.pieces().blockElements() > Pieces.MAX_BLOCK) {
                throw new BadFileException(
                        input.path(),
                        "a block has at most " + Pieces.MAX_BLOCK + " elements, but those of tensor '" + task.name()
                                + "' have " + recode.pieces().blockElements() + "; use a smaller --block");
            }
        }
    }

    public static Conversion quantizing(Checkpoint input, Recipe recipe, Selection selection) {
        WeightNames weights = new WeightNames(input);
        List<TensorTask> tasks = new ArrayList<>();
        List<String> spared = new ArrayList<>();
        List<String> misfits = new ArrayList<>();
        input.tensors().forEach((name, entry) -> {
            StoredTensor tensor = entry.tensor();
            boolean eligible = WeightNames.isWide(tensor) && tensor.shape().size() > 1 && !weights.isScales(name);
            if (eligible && selection.chooses(name, input.isFolder())) {
                tasks.add(quantizing(input, entry, recipe));
                return;
            }
            tasks.add(new TensorTask.Copy(entry));
            if (eligible) {
                spared.add(name);
            } else if (weights.isScaledFp8(tensor) && !weights.hasBlocksOf(tensor, recipe)) {
                misfits.add(name);
            }
        });

        List<String> chosen = tasks.stream()
                .filter(TensorTask.Quantize.class::isInstance)
                .map(TensorTask::name)
                .toList();
        if (chosen.isEmpty()) {
            LOG.log(Level.WARNING, "no float tensor of two or more dimensions is chosen, so all are copied");
            return new Conversion(input, tasks, input.config());
        }
        if (!misfits.isEmpty()) {
            LOG.log(
                    Level.WARNING,
                    misfits.size() + " weights are in FP8 already, in other blocks than " + recipe
                            + ", and are copied as they are; for one recipe throughout, dequantize first");
        }
        Path file = input.path().resolve(Checkpoint.CONFIG);
        return new Conversion(
                input, tasks, input.config().map(json -> ModelConfig.quantized(file, json, recipe, chosen, spared)));
    }

    private static TensorTask quantizing(Checkpoint input, Checkpoint.Entry entry, Recipe recipe) {
        TensorTask.Quantize task = new TensorTask.Quantize(entry, recipe);
        if (input.tensors().containsKey(task.scalesName())) {
            throw new BadFileException(
                    input.path(),
                    "tensor '" + task.name() + "' is " + entry.tensor().type() + ", yet '" + task.scalesName()
                            + "', the name for its scales, is taken; leave both out with --exclude");
        }
        return task;
    }

    /** Without {@code blocks}, it takes those that a folder's configuration gives. */
    public static Conversion dequantizing(Checkpoint input, Optional<Recipe> blocks, DType dtype) {
        Optional<Recipe> configured = input.config().flatMap(ModelConfig::blocksOf);
        Recipe recipe = blocks.or(() -> configured)
                .orElseThrow(() -> new BadFileException(
                        input.path(), "no config.json gives the size of its blocks; add one such as --block 128x128"));
        if (configured.filter(other -> !other.equals(recipe)).isPresent()) {
            LOG.log(Level.WARNING, "config.json says " + configured.get() + ", but --block is used");
        }

        WeightNames weights = new WeightNames(input);
        Map<String, TensorTask> tasks = new LinkedHashMap<>();
        input.tensors().forEach((name, entry) -> tasks.put(name, new TensorTask.Copy(entry)));
        input.tensors().forEach((name, entry) -> {
            if (weights.isScaledFp8(entry.tensor())) {
                Checkpoint.Entry scales = weights.scalesOf(name).orElseThrow();
                checkScales(input, weights, entry.tensor(), scales.tensor(), recipe);
                tasks.put(name, new TensorTask.Dequantize(entry, scales, recipe, dtype));
                tasks.remove(scales.tensor().name());
            }
        });
        boolean any = tasks.size() < input.tensors().size();
        if (!any) {
            LOG.log(Level.WARNING, "no tensor is F8_E4M3 or F8_E5M2 with scales, so all are copied");
        }
        return new Conversion(
                input,
                List.copyOf(tasks.values()),
                any ? input.config().map(ModelConfig::dequantized) : input.config());
    }

    private static void checkScales(
            Checkpoint input, WeightNames weights, StoredTensor weight, StoredTensor scales, Recipe recipe) {
        String subject = "the scales of tensor '" + weight.name() + "', " + weight + ", are " + scales;
        if (!WeightNames.isWide(scales) && scales.type() != StoredType.U8 && scales.type() != StoredType.F8_E8M0) {
            throw new BadFileException(input.path(), subject + ", but must be F32, BF16, F16, F8_E8M0 or U8");
        }
        if (!weights.hasBlocksOf(weight, recipe)) {
            throw new BadFileException(
                    input.path(),
                    subject + ", but " + recipe + " needs " + WeightNames.scaleShapeOf(weight, recipe)
                            + "; give the --block that it was quantized with");
        }
    }

    Checkpoint input() {
        return input;
    }

    List<TensorTask> tasks() {
        return tasks;
    }

    /** That of the output. */
    Optional<ObjectNode> config() {
        return config;
    }
}
