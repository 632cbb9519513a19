package dev.shunt.io.internal.safetensors;

import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.device.internal.Sizes;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.io.internal.file.JsonFiles;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The JSON that describes a safetensors file. */
public record SafetensorsHeader(Map<String, StoredTensor> tensors, Map<String, String> metadata) {
    public static final String METADATA = "__metadata__";

    private static final int MAX_DIMENSIONS = 64;
    private static final ObjectMapper JSON = JsonFiles.bounded()
            .enable(StreamReadFeature.STRICT_DUPLICATE_DETECTION)
            .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
            .build();

    /** Refuses a header that is malformed, or that does not fit {@code dataBytes} of data. */
    static SafetensorsHeader parse(Path file, byte[] json, long dataBytes) {
        JsonNode root;
        try {
            root = JSON.readTree(json);
        } catch (IOException e) {
            throw new BadFileException(file, "its header " + JsonFiles.describe(e));
        }
        if (root == null || !root.isObject()) {
            throw new BadFileException(file, "its header is not a JSON object, so it is not a safetensors file");
        }
        Map<String, StoredTensor> tensors = new LinkedHashMap<>();
        Map<String, String> metadata = new LinkedHashMap<>();
        for (Map.Entry<String, JsonNode> field : root.properties()) {
            if (field.getKey().equals(METADATA)) {
                field.getValue().properties().forEach(item -> metadata.put(item.getKey(), textOf(item.getValue())));
            } else {
                tensors.put(field.getKey(), parseTensor(file, field.getKey(), field.getValue()));
            }
        }
        checkExtents(file, tensors.values(), dataBytes);
        return new SafetensorsHeader(tensors, metadata);
    }

    private static String textOf(JsonNode value) {
        return value.isTextual() ? value.textValue() : value.toString();
    }

    private static StoredTensor parseTensor(Path file, String name, JsonNode node) {
        String dtype = node.path("dtype").asText();
        StoredType type = StoredType.named(dtype)
                .orElseThrow(
                        () -> new BadFileException(file, "tensor '" + name + "' has unknown dtype '" + dtype + "'"));
        List<Long> shape = naturals(file, name, node, "shape");
        List<Long> offsets = naturals(file, name, node, "data_offsets");
        long bits;
        try {
            // Even an empty tensor's other lengths must have a product, for the shape of its scales.
            bits = shape.stream().filter(length -> length > 0).reduce((long) type.bits(), Math::multiplyExact);
            bits = shape.contains(0L) ? 0 : bits;
        } catch (ArithmeticException e) {
            bits = -1;
        }
        if (offsets.size() != 2
                || bits < 0
                || bits % Byte.SIZE != 0
                || offsets.get(1) - offsets.get(0) != bits / Byte.SIZE) {
            throw new BadFileException(
                    file, "tensor '" + name + "' is " + type + shape + ", which does not fit data_offsets " + offsets);
        }
        return new StoredTensor(name, type, shape, offsets.get(0), bits / Byte.SIZE);
    }

    private static List<Long> naturals(Path file, String name, JsonNode tensor, String field) {
        JsonNode array = tensor.path(field);
        if (array.size() > MAX_DIMENSIONS) {
            throw new BadFileException(
                    file,
                    "the " + field + " of tensor '" + name + "' has " + array.size() + " numbers, but the limit is "
                            + MAX_DIMENSIONS);
        }
        List<Long> values = new ArrayList<>();
        for (JsonNode value : array) {
            values.add(value.isIntegralNumber() && value.canConvertToLong() ? value.longValue() : -1);
        }
        if (!array.isArray() || values.stream().anyMatch(value -> value < 0)) {
            throw new BadFileException(
                    file, "the " + field + " of tensor '" + name + "' must be a list of whole numbers, none negative");
        }
        return List.copyOf(values);
    }

    private static void checkExtents(Path file, Collection<StoredTensor> tensors, long dataBytes) {
        List<StoredTensor> inOrder = new ArrayList<>(tensors);
        inOrder.sort(Comparator.comparingLong(StoredTensor::offset));
        StoredTensor previous = null;
        for (StoredTensor tensor : inOrder) {
            long end = tensor.offset() + tensor.bytes();
            if (end > dataBytes) {
                throw new BadFileException(
                        file,
                        "it is truncated: tensor '" + tensor.name() + "' ends at byte " + end
                                + " of the data, but there are only " + dataBytes + "; copy or download it again");
            }
            if (tensor.bytes() > 0) {
                if (previous != null && tensor.offset() < previous.offset() + previous.bytes()) {
                    throw new BadFileException(
                            file, "tensors '" + previous.name() + "' and '" + tensor.name() + "' overlap");
                }
                previous = tensor;
            }
        }
    }

    /** Places tensors as the format's own library does: the widest types first, which aligns them all. */
    public static SafetensorsHeader layOut(List<StoredTensor> unplaced, Map<String, String> metadata) {
        List<StoredTensor> inOrder = new ArrayList<>(unplaced);
        inOrder.sort(Comparator.comparing(StoredTensor::type).reversed().thenComparing(StoredTensor::name));
        Map<String, StoredTensor> tensors = new LinkedHashMap<>();
        long offset = 0;
        for (StoredTensor tensor : inOrder) {
            tensors.put(
                    tensor.name(),
                    new StoredTensor(tensor.name(), tensor.type(), tensor.shape(), offset, tensor.bytes()));
            offset += tensor.bytes();
        }
        return new SafetensorsHeader(tensors, metadata);
    }

    /** Padded with spaces, so that the data starts at a multiple of 8. */
    byte[] toJson() {
        ObjectNode root = JSON.createObjectNode();
        if (!metadata.isEmpty()) {
            metadata.forEach(root.putObject(METADATA)::put);
        }
        tensors.forEach((name, tensor) -> {
            ObjectNode node = root.putObject(name).put("dtype", tensor.type().name());
            ArrayNode shape = node.putArray("shape");
            tensor.shape().forEach(shape::add);
            node.putArray("data_offsets").add(tensor.offset()).add(tensor.offset() + tensor.bytes());
        });
        byte[] json = root.toString().getBytes(StandardCharsets.UTF_8);
        byte[] padded = Arrays.copyOf(json, (int) Sizes.roundUp(json.length, Long.BYTES));
        Arrays.fill(padded, json.length, padded.length, (byte) ' ');
        return padded;
    }
}
