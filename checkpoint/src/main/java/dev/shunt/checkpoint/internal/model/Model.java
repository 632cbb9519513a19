package dev.shunt.checkpoint.internal.model;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.databind.JsonNode;
import dev.shunt.checkpoint.internal.role.Architecture;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The tensors of a model, with each quantized one paired with its scales. */
public record Model(List<ModelTensor> tensors) {
    private static final Pattern EXPERT = Pattern.compile("((?:.*\\.)?experts)\\.(\\d{1,9})\\.(.*)");

    /** Whether {@code X.experts.N.Y} become one tensor, {@code X.experts.Y}. */
    public enum Experts {
        STACKED,
        APART
    }

    /** From a checkpoint's headers, or a file that maps each tensor's name to its {@code shape} and {@code dtype}. */
    public static Model read(Path file) {
        if (Files.isDirectory(file) || file.toString().toLowerCase(Locale.ROOT).endsWith(".safetensors")) {
            try (Checkpoint checkpoint = Checkpoint.open(file)) {
                return of(checkpoint, Experts.STACKED);
            }
        }
        List<StoredTensor> stored = new ArrayList<>();
        JsonFiles.read(file).properties().forEach(entry -> {
            if (!entry.getKey().startsWith("_") && entry.getValue().isObject()) {
                stored.add(tensorOf(file, entry.getKey(), entry.getValue()));
            }
        });
        if (stored.isEmpty()) {
            throw new BadFileException(
                    file, "it names no tensor; it should map each name to a \"shape\" and a \"dtype\"");
        }
        return of(file, stored, Experts.STACKED, name -> List.of());
    }

    public static Model of(StoredModel stored, Experts experts) {
        new WeightNames(stored); // refuses an FP8 weight that has no scales
        return of(stored.path(), stored.storedTensors(), experts, stored::statedBlocksOf);
    }

    public Roles roles(Optional<Architecture> architecture, UserRules rules) {
        Map<String, Integer> dimensions = new HashMap<>();
        tensors.forEach(tensor -> dimensions.put(tensor.name(), tensor.shape().size()));
        return new Roles(architecture, rules, dimensions);
    }

    private static StoredTensor tensorOf(Path file, String name, JsonNode node) {
        String dtype = JsonFiles.field(node, "dtype").asText().strip();
        StoredType type = StoredType.named(dtype)
                .orElseThrow(() -> new BadFileException(
                        file,
                        "tensor '" + name + "' has dtype '" + dtype
                                + "', but needs one of safetensors', such as BF16 or F8_E4M3"));
        JsonNode shape = JsonFiles.field(node, "shape");
        List<Long> lengths = shape.valueStream()
                .map(length -> JsonFiles.wholeNumber(length).orElse(-1))
                .toList();
        double elements =
                lengths.stream().mapToDouble(length -> Math.max(1, length)).reduce(1, (left, right) -> left * right);
        if (!shape.isArray() || lengths.stream().anyMatch(length -> length < 0) || elements > 0x1p40) {
            throw new BadFileException(
                    file,
                    "the shape of tensor '" + name
                            + "' must be a list of whole numbers, none negative, of at most 2^40 elements");
        }
        return StoredTensor.of(name, type, lengths);
    }

    private static Model of(
            Path file, List<StoredTensor> stored, Experts experts, Function<String, List<Recipe>> blocks) {
        Map<String, SortedMap<Integer, StoredTensor>> stacks = new LinkedHashMap<>();
        for (StoredTensor tensor : stored) {
            Matcher expert = EXPERT.matcher(tensor.name());
            boolean stacked = experts == Experts.STACKED && expert.matches();
            stacks.computeIfAbsent(
                            stacked ? expert.group(1) + "." + expert.group(3) : tensor.name(),
                            unused -> new TreeMap<>())
                    .put(stacked ? Integer.parseInt(expert.group(2)) : -1, tensor);
        }
        Map<String, ModelTensor> tensors = new LinkedHashMap<>();
        stacks.forEach((name, members) -> tensors.put(name, stackOf(file, name, members)));

        ScalePairing.pairIn(tensors, file, blocks);
        return new Model(List.copyOf(tensors.values()));
    }

    private static ModelTensor stackOf(Path file, String name, SortedMap<Integer, StoredTensor> members) {
        StoredTensor first = requireNonNull(members.get(members.firstKey()));
        boolean stacked = members.lastKey() >= 0;
        if (stacked && (members.firstKey() != 0 || members.lastKey() != members.size() - 1)) {
            throw new BadFileException(
                    file,
                    "the experts of '" + name
                            + "' must be numbered from 0 with no gap, and not be stacked already, but the "
                            + members.size() + " of them go up to " + members.lastKey());
        }
        for (StoredTensor member : members.values()) {
            if (member.type() != first.type() || !member.shape().equals(first.shape())) {
                throw new BadFileException(
                        file,
                        "experts must be alike, but '" + first.name() + "' is " + first + " and '" + member.name()
                                + "' is " + member);
            }
        }
        List<Long> shape = new ArrayList<>(stacked ? List.of((long) members.size()) : List.of());
        shape.addAll(first.shape());
        if (first.type() == StoredType.F4 && !first.shape().isEmpty() && shape.get(shape.size() - 1) % 2 == 0) {
            shape.add(shape.remove(shape.size() - 1) / 2);
        } else if (first.type().bits() < Byte.SIZE || shape.size() > DenseTensor.MAX_DIMENSIONS) {
            throw new BadFileException(
                    file,
                    "tensor '" + first.name() + "' is " + first + ", but only rows of whole bytes, in at most "
                            + DenseTensor.MAX_DIMENSIONS + " dimensions, can be resharded");
        }
        return new ModelTensor(
                name,
                first.type(),
                List.copyOf(shape),
                members.values().stream().map(StoredTensor::name).toList());
    }
}
