package dev.shunt.checkpoint.internal.model;

import dev.shunt.device.DType;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.safetensors.StoredTensor;
import dev.shunt.io.internal.safetensors.StoredType;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.internal.FloatTypes;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** What the names and types of a checkpoint's tensors mean. */
public final class WeightNames {
    public static final String SCALES_SUFFIX = "_scale_inv";

    private static final String WEIGHT = ".weight";
    private static final Pattern EMBEDDING = Pattern.compile("embed|(^|\\.)(wte|wpe|shared)\\.weight$");
    private static final Pattern HEAD =
            Pattern.compile("(^|\\.)(lm_head|shared_head|score|classifier)\\.|^(model\\.)?(output|head)\\.weight$");
    private static final Pattern ROUTER =
            Pattern.compile("(^|\\.)router[._]|(^|\\.)(gate|gate\\.wg|shared_expert_gate)\\.weight$");

    private final Checkpoint checkpoint;
    private final Map<String, Checkpoint.Entry> scalesOfWeight = new HashMap<>();
    private final Set<String> scales = new HashSet<>();

    /** Refuses an FP8 weight that has no scales. */
    public WeightNames(Checkpoint checkpoint) {
        this.checkpoint = checkpoint;
        checkpoint.tensors().forEach((name, entry) -> {
            if (!isWide(entry.tensor())) {
                findScales(name).ifPresent(found -> {
                    scalesOfWeight.put(name, found);
                    scales.add(found.tensor().name());
                });
            }
        });
        checkpoint.tensors().forEach((name, entry) -> {
            if (isFp8(entry.tensor())
                    && entry.tensor().shape().size() > 1
                    && !isScales(name)
                    && scalesOf(name).isEmpty()) {
                throw new BadFileException(
                        checkpoint.path(),
                        "tensor '" + name + "' is " + entry.tensor().type() + ", but its scales, '" + name
                                + SCALES_SUFFIX
                                + "', are missing"
                                + (checkpoint.isFolder() ? "" : "; if they are in another shard, name the folder"));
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
                StoredTensor.of(tensor.name() + SCALES_SUFFIX, scaleType, scaleShapeOf(tensor, recipe)));
    }

    private Optional<Checkpoint.Entry> findScales(String name) {
        return scaleNamesOf(name)
                .map(checkpoint.tensors()::get)
                .filter(Objects::nonNull)
                .findFirst();
    }

    public Optional<Checkpoint.Entry> scalesOf(String name) {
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

    /** Whether the scales of such a tensor have the shape that a recipe's would. One scale may have any. */
    public boolean hasBlocksOf(StoredTensor tensor, Recipe recipe) {
        List<Long> found = scalesOf(tensor.name()).orElseThrow().tensor().shape();
        List<Long> wanted = scaleShapeOf(tensor, recipe);
        return found.equals(wanted) || (isOne(found) && isOne(wanted));
    }

    private static boolean isOne(List<Long> shape) {
        return shape.stream().allMatch(length -> length == 1);
    }

    public static List<Long> scaleShapeOf(StoredTensor tensor, Recipe recipe) {
        return Arrays.stream(recipe.scaleShape(
                        tensor.shape().stream().mapToLong(Long::longValue).toArray()))
                .boxed()
                .toList();
    }

    public static boolean isWide(StoredTensor tensor) {
        return tensor.type().dtype().filter(FloatTypes::isWide).isPresent();
    }

    private static boolean isFp8(StoredTensor tensor) {
        return tensor.type() == StoredType.F8_E4M3 || tensor.type() == StoredType.F8_E5M2;
    }

    static boolean isEmbedding(String name) {
        return EMBEDDING.matcher(name).find();
    }

    /** Embeddings, output heads and routers: a model loses the most by rounding those. */
    public static boolean isSensitive(String name) {
        return isEmbedding(name)
                || HEAD.matcher(name).find()
                || ROUTER.matcher(name).find();
    }

    static String moduleOf(String name) {
        return name.endsWith(WEIGHT) ? name.substring(0, name.length() - WEIGHT.length()) : name;
    }
}
