package dev.shunt.checkpoint.internal.convert;

import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.model.BlockSizes;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.Fp8Selection;
import dev.shunt.checkpoint.internal.model.QuantizationConfig;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.checkpoint.internal.role.Role;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.BlockFormat;
import java.lang.System.Logger.Level;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/** Works out what {@code shunt quantize} does to a checkpoint. */
public final class QuantizePlanner {
    private static final System.Logger LOG = System.getLogger("dev.shunt");

    private final Checkpoint input;
    private final Recipe recipe;
    private final WeightNames weights;
    private final Roles roles;
    private final Fp8Selection selection;

    public QuantizePlanner(Checkpoint input, Recipe recipe, Fp8Selection.Filter filter, UserRules rules) {
        this.input = input;
        this.recipe = recipe;
        weights = new WeightNames(input);
        Map<String, List<Long>> candidates = new LinkedHashMap<>();
        for (StoredTensor tensor : input.storedTensors()) {
            if (WeightNames.isWide(tensor) && tensor.shape().size() > 1 && !weights.isScales(tensor.name())) {
                candidates.put(tensor.name(), tensor.shape());
            }
        }
        roles = input.roles(rules);
        selection = Fp8Selection.forCheckpoint(input.path(), roles, candidates, recipe, filter);
    }

    public Conversion plan() {
        List<TensorTask> tasks =
                input.tensors().values().stream().map(this::taskOf).toList();
        List<StoredTensor> chosen = input.storedTensors().stream()
                .filter(tensor -> selection.quantizes(tensor.name()))
                .toList();
        selection.warnOfIncluded();
        if (chosen.isEmpty()) {
            LOG.log(Level.WARNING, "no float tensor of two or more dimensions is chosen, so all are copied");
            return new Conversion(input, tasks, Map.of(), Set.of());
        }
        Map<String, ObjectNode> rewritten = input.config()
                .map(json -> Map.of(Checkpoint.CONFIG, configOf(json, chosen)))
                .orElse(Map.of());
        warnOfOtherBlocks();
        warnOfRaggedBlocks(chosen);
        return new Conversion(input, tasks, rewritten, Set.of());
    }

    private TensorTask taskOf(Checkpoint.Entry entry) {
        String name = entry.tensor().name();
        String reason = selection
                .of(name)
                .map(Fp8Selection.Decision::reason)
                .orElse(weights.isScales(name) ? Role.Kind.SCALES.description() : "not a float matrix");
        if (!selection.quantizes(name)) {
            return new TensorTask.Copy(entry, reason);
        }
        TensorTask.Quantize task = new TensorTask.Quantize(entry, recipe, reason);
        if (input.tensors().containsKey(task.scalesName())) {
            throw new BadFileException(
                    input.path(),
                    "tensor '" + name + "' is " + entry.tensor().type() + ", yet '" + task.scalesName()
                            + "', the name for its scales, is taken; leave both out with --exclude");
        }
        return task;
    }

    private ObjectNode configOf(ObjectNode json, List<StoredTensor> chosen) {
        if (input.otherFiles().contains(QuantizationConfig.MODELOPT_FILE)) {
            throw new BadFileException(
                    input.path().resolve(QuantizationConfig.MODELOPT_FILE),
                    "the model is quantized already, by ModelOpt; start from its unquantized weights");
        }
        BlockFormat blocks = BlockFormat.asLaid(recipe);
        List<StoredTensor> all = Stream.concat(
                        chosen.stream(), input.storedTensors().stream().filter(weights::isScaledFp8))
                .toList();
        return QuantizationConfig.quantized(
                input.path().resolve(Checkpoint.CONFIG),
                json,
                new BlockFormat(
                        bounded(blocks.rows(), all, 2),
                        bounded(blocks.columns(), all, 1),
                        blocks.scaleType(),
                        blocks.powerOfTwo()),
                selection.plainModules(),
                selection.quantizedEmbeddings());
    }

    /** A configuration has no word for a whole dimension, but the longest one makes the same blocks. */
    private static int bounded(int block, List<StoredTensor> tensors, int fromLast) {
        long longest =
                tensors.stream().mapToLong(tensor -> lengthOf(tensor, fromLast)).reduce(1, Math::max);
        return block == Recipe.WHOLE ? (int) Math.min(block, longest) : block;
    }

    private static long lengthOf(StoredTensor tensor, int fromLast) {
        return tensor.shape().size() < fromLast
                ? 1
                : tensor.shape().get(tensor.shape().size() - fromLast);
    }

    private void warnOfOtherBlocks() {
        long misfits = input.storedTensors().stream()
                .filter(weights::isScaledFp8)
                .filter(tensor -> !BlockSizes.fit(
                        tensor.shape(),
                        weights.scalesOf(tensor.name()).orElseThrow().shape(),
                        recipe))
                .count();
        if (misfits > 0) {
            LOG.log(
                    Level.WARNING,
                    misfits + " weights are in FP8 already, in other blocks than " + recipe
                            + ", and are copied as they are; for one recipe throughout, dequantize first");
        }
    }

    private void warnOfRaggedBlocks(List<StoredTensor> chosen) {
        BlockFormat blocks = BlockFormat.asLaid(recipe);
        chosen.stream()
                .filter(tensor -> Fp8Selection.isRagged(lengthOf(tensor, 2), blocks.rows())
                        || Fp8Selection.isRagged(lengthOf(tensor, 1), blocks.columns()))
                .findFirst()
                .filter(tensor -> roles.isTyped())
                .ifPresent(tensor -> LOG.log(
                        Level.WARNING,
                        BadFileException.printable("weights such as '" + tensor.name() + "', " + tensor
                                + ", are not whole blocks. Engines read those, but transformers does not where it"
                                + " dequantizes, as on a CPU; for that, use a --block that divides them")));
    }
}
