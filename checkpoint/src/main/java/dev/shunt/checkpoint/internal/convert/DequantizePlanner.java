package dev.shunt.checkpoint.internal.convert;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.checkpoint.internal.model.BlockSizes;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.QuantizationConfig;
import dev.shunt.checkpoint.internal.model.WeightNames;
import dev.shunt.checkpoint.internal.rank.RankMetadata;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;

/** Works out what {@code shunt dequantize} does to a checkpoint. */
public final class DequantizePlanner {
    private static final System.Logger LOG = System.getLogger("dev.shunt");

    private static final Recipe WHOLE = Recipe.fp8(Recipe.WHOLE, Recipe.WHOLE);

    private final Checkpoint input;
    private final Optional<Recipe> given;
    private final DType dtype;
    private final UserRules rules;
    private final WeightNames weights;
    private final Map<String, Optional<RankMetadata>> metadataOfShard = new HashMap<>();

    /** Unless blocks are {@code given}, each weight has those that the checkpoint states, or its scales imply. */
    public DequantizePlanner(Checkpoint input, Optional<Recipe> given, DType dtype, UserRules rules) {
        this.input = input;
        this.given = given;
        this.dtype = dtype;
        this.rules = rules;
        weights = new WeightNames(input);
    }

    public Conversion plan() {
        List<Recipe> configured = input.configuredBlocks();
        if (given.isPresent() && !configured.isEmpty() && !configured.contains(given.get())) {
            LOG.log(Level.WARNING, "config.json says " + configured.get(0) + ", but --block is used");
        }
        Map<String, TensorTask> tasks = new LinkedHashMap<>();
        input.tensors()
                .forEach((name, entry) -> tasks.put(
                        name,
                        new TensorTask.Copy(entry, weights.isPacked(entry.tensor()) ? "packed" : "not an FP8 weight")));
        List<String> converted = new ArrayList<>();
        input.tensors().forEach((name, entry) -> {
            if (weights.isScaledFp8(entry.tensor())) {
                TensorTask.Dequantize task = taskOf(entry);
                tasks.put(name, task);
                tasks.remove(task.scales().tensor().name());
                converted.add(name);
            }
        });
        return conversionOf(List.copyOf(tasks.values()), converted);
    }

    private TensorTask.Dequantize taskOf(Checkpoint.Entry entry) {
        StoredTensor weight = entry.tensor();
        StoredTensor scales = weights.scalesOf(weight.name()).orElseThrow();
        String subject = "the scales of tensor '" + weight.name() + "', " + weight + ", are " + scales;
        if (!WeightNames.isWide(scales) && scales.type() != StoredType.U8 && scales.type() != StoredType.F8_E8M0) {
            throw new BadFileException(input.path(), subject + ", but must be F32, BF16, F16, F8_E8M0 or U8");
        }
        List<Recipe> stated = given.map(List::of)
                .or(() -> metadataOfShard
                        .computeIfAbsent(entry.shard(), unused -> RankMetadata.of(entry.file()))
                        .flatMap(metadata -> metadata.find(weight.name()))
                        .flatMap(RankMetadata.Entry::blocks)
                        .map(List::of))
                .orElse(input.configuredBlocks());
        Checkpoint.Entry stored = requireNonNull(input.tensors().get(scales.name()));
        for (Recipe blocks : stated) {
            if (BlockSizes.fit(weight.shape(), scales.shape(), blocks)) {
                return new TensorTask.Dequantize(
                        entry,
                        stored,
                        BlockSizes.isOne(scales.shape()) ? WHOLE : blocks,
                        dtype,
                        given.isPresent() ? "--block says" : "the checkpoint says");
            }
        }
        Recipe implied = BlockSizes.implied(weight.shape(), scales.shape())
                .filter(unused -> given.isEmpty())
                .orElseThrow(() -> new BadFileException(
                        input.path(),
                        stated.isEmpty()
                                ? subject + ", and no config.json gives the size of its blocks; add one such as"
                                        + " --block 128x128"
                                : subject + ", but " + stated.get(0) + " needs "
                                        + BlockSizes.scaleShapeOf(weight.shape(), stated.get(0))
                                        + "; give the --block that it was quantized with"));
        return new TensorTask.Dequantize(entry, stored, implied, dtype, "the shape of its scales says");
    }

    private Conversion conversionOf(List<TensorTask> tasks, List<String> converted) {
        if (converted.isEmpty()) {
            LOG.log(Level.WARNING, "no tensor is F8_E4M3 or F8_E5M2 with scales, so all are copied");
            return new Conversion(input, tasks, Map.of(), Set.of());
        }
        Optional<StoredTensor> packed =
                input.storedTensors().stream().filter(weights::isPacked).findFirst();
        packed.ifPresent(tensor -> LOG.log(
                Level.WARNING,
                BadFileException.printable("weights such as '" + tensor.name() + "', " + tensor
                        + ", are not FP8 and stay packed, so the model is still a quantized one")));
        Set<String> modules = packed.isPresent() ? modulesOf(converted) : Set.of();

        Map<String, ObjectNode> rewritten = new TreeMap<>();
        input.config().ifPresent(json -> {
            ObjectNode next = packed.isPresent()
                    ? QuantizationConfig.excluding(json, modules)
                    : QuantizationConfig.dequantized(json);
            if (!next.equals(json)) {
                rewritten.put(Checkpoint.CONFIG, next);
            }
        });
        String modelOpt = QuantizationConfig.MODELOPT_FILE;
        boolean hasModelOpt = input.otherFiles().contains(modelOpt);
        if (hasModelOpt && packed.isPresent()) {
            rewritten.put(
                    modelOpt,
                    QuantizationConfig.excluding(JsonFiles.read(input.path().resolve(modelOpt)), modules));
        }
        return new Conversion(input, tasks, rewritten, hasModelOpt && packed.isEmpty() ? Set.of(modelOpt) : Set.of());
    }

    private Set<String> modulesOf(List<String> names) {
        Roles roles = input.roles(rules);
        return names.stream()
                .map(name -> WeightNames.moduleOf(name, roles.of(name)))
                .collect(Collectors.toCollection(TreeSet::new));
    }
}
