package dev.shunt.checkpoint.internal.model;

import dev.shunt.checkpoint.internal.role.Role;
import dev.shunt.checkpoint.internal.role.Roles;
import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.FloatTypes;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Which of a model's tensors are the scales of which, by their names and types. */
public final class WeightNames {
    public static final String SCALES_SUFFIX = "_scale_inv";

    private static final String WEIGHT = ".weight";
    private static final Pattern PACKED = Pattern.compile("(\\.qweight|\\.weight_packed|_blocks|\\.weight)$");

    private final Map<String, StoredTensor> scalesOfWeight = new HashMap<>();
    private final Set<String> scales = new HashSet<>();

    /** Refuses an FP8 weight that has no scales. */
    public WeightNames(StoredModel model) {
        Map<String, StoredTensor> tensors = new LinkedHashMap<>();
        model.storedTensors().forEach(tensor -> tensors.put(tensor.name(), tensor));
        tensors.forEach((name, tensor) -> scaleNamesOf(name)
                .map(tensors::get)
                .filter(found -> found != null && !isWide(tensor))
                .findFirst()
                .ifPresent(found -> {
                    scalesOfWeight.put(name, found);
                    scales.add(found.name());
                }));
        tensors.forEach((name, tensor) -> {
            if (isFp8(tensor)
                    && tensor.shape().size() > 1
                    && !isScales(name)
                    && scalesOf(name).isEmpty()) {
                throw new BadFileException(
                        model.path(),
                        "tensor '" + name + "' is " + tensor.type() + ", but its scales, '" + name + SCALES_SUFFIX
                                + "', are missing"
                                + (model.files().isEmpty() ? "; if they are in another shard, name the folder" : ""));
            }
        });
    }

    /** What a quantized tensor's scales may be called: by transformers, compressed-tensors and DeepSeek's code. */
    static Stream<String> scaleNamesOf(String name) {
        Stream<String> suffixed = Stream.of(name + SCALES_SUFFIX, name + "_scale");
        return name.endsWith(WEIGHT) ? Stream.concat(suffixed, Stream.of(moduleOf(name) + ".scale")) : suffixed;
    }

    /** The payload and the scales that a float tensor is stored as. */
    public static List<StoredTensor> quantized(StoredTensor tensor, Recipe recipe) {
        StoredType scaleType = recipe.scaleType() == DType.E8M0 ? StoredType.U8 : StoredType.F32;
        return List.of(
                StoredTensor.of(tensor.name(), StoredType.F8_E4M3, tensor.shape()),
                StoredTensor.of(
                        tensor.name() + SCALES_SUFFIX, scaleType, BlockSizes.scaleShapeOf(tensor.shape(), recipe)));
    }

    public Optional<StoredTensor> scalesOf(String name) {
        return Optional.ofNullable(scalesOfWeight.get(name));
    }

    /** Whether it holds the scales of a tensor that is quantized in any way. */
    public boolean isScales(String name) {
        return scales.contains(name);
    }

    /** Whether it is an FP8 tensor that has scales, and is not itself another's. */
    public boolean isScaledFp8(StoredTensor tensor) {
        return isFp8(tensor)
                && !tensor.shape().isEmpty()
                && !isScales(tensor.name())
                && scalesOf(tensor.name()).isPresent();
    }

    /** Whether it is a weight that is quantized to integers, or to fewer than 8 bits. */
    public boolean isPacked(StoredTensor tensor) {
        return !isWide(tensor)
                && !isFp8(tensor)
                && tensor.type() != StoredType.F64
                && tensor.shape().size() > 1
                && (scalesOf(tensor.name()).isPresent()
                        || PACKED.matcher(tensor.name()).find());
    }

    public static boolean isWide(StoredTensor tensor) {
        return tensor.type().dtype().filter(FloatTypes::isWide).isPresent();
    }

    private static boolean isFp8(StoredTensor tensor) {
        return tensor.type() == StoredType.F8_E4M3 || tensor.type() == StoredType.F8_E5M2;
    }

    /** What loaders call the module that holds a tensor. All of a layer's experts are one. */
    public static String moduleOf(String name, Role role) {
        return role.fusedInto()
                .filter(unused -> role.hasExpertAxis() || Roles.isOfExperts(name))
                .orElse(moduleOf(name));
    }

    private static String moduleOf(String name) {
        return name.endsWith(WEIGHT) ? name.substring(0, name.length() - WEIGHT.length()) : name;
    }
}
