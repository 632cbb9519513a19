package dev.shunt.io;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.LongStream;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.ArrowType.ExtensionType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;

/** How an Arrow field describes a tensor's type and shape. */
final class ArrowFields {
    private static final String DTYPE = "shunt.dtype";
    private static final String FIXED_SHAPE = "arrow.fixed_shape_tensor";
    private static final Set<DType> UNKNOWN_TO_ARROW =
            EnumSet.of(DType.BF16, DType.E4M3, DType.E5M2, DType.E8M0, DType.FP4X2, DType.BOOL);

    private ArrowFields() {}

    static Field fieldOf(String name, Tensor tensor) {
        Map<String, String> metadata = new TreeMap<>();
        if (UNKNOWN_TO_ARROW.contains(tensor.dtype())) {
            metadata.put(DTYPE, tensor.dtype().name());
        }
        if (tensor.dimensions() == 1) {
            return new Field(name, new FieldType(true, typeOf(tensor.dtype()), null, metadata), List.of());
        }
        long[] ofRow = Arrays.copyOfRange(tensor.shape(), 1, tensor.dimensions());
        if (ofRow.length > 1) {
            metadata.put(ExtensionType.EXTENSION_METADATA_KEY_NAME, FIXED_SHAPE);
            metadata.put(ExtensionType.EXTENSION_METADATA_KEY_METADATA, "{\"shape\":" + Arrays.toString(ofRow) + "}");
        }
        ArrowType lists = new ArrowType.FixedSizeList(Math.toIntExact(DenseTensor.bytesOf(DType.UINT8, ofRow)));
        return new Field(
                name,
                new FieldType(true, lists, null, metadata),
                List.of(Field.nullable("item", typeOf(tensor.dtype()))));
    }

    static DType dtypeOf(Field field, ArrowType ofElements) {
        String named = field.getMetadata().get(DTYPE);
        return Arrays.stream(DType.values())
                .filter(dtype -> named == null
                        ? !UNKNOWN_TO_ARROW.contains(dtype)
                        : dtype.name().equalsIgnoreCase(named))
                .filter(dtype -> field.getDictionary() == null && typeOf(dtype).equals(ofElements))
                .findFirst()
                .orElseThrow(() ->
                        new IllegalArgumentException("a tensor is plain numbers in fixed-size lists, but the vector is "
                                + field + (named == null ? "" : ", with " + DTYPE + "=" + named) + "; cast it"));
    }

    /** {@code ofStorage} is the rows, and the sizes of the lists. */
    static long[] shapeOf(Field field, List<Long> ofStorage) {
        long[] stored = ofStorage.stream().mapToLong(Long::longValue).toArray();
        if (!FIXED_SHAPE.equals(field.getMetadata().get(ExtensionType.EXTENSION_METADATA_KEY_NAME))) {
            return stored;
        }
        String json = field.getMetadata().getOrDefault(ExtensionType.EXTENSION_METADATA_KEY_METADATA, "");
        long[] ofRow = lengthsIn(json);
        if (stored.length != 2 || DenseTensor.bytesOf(DType.UINT8, ofRow) != stored[1]) {
            throw new IllegalArgumentException("the shape of a fixed-shape tensor must fill its lists, but vector '"
                    + field.getName() + "' has " + json + " over " + ofStorage);
        }
        return LongStream.concat(LongStream.of(stored[0]), Arrays.stream(ofRow)).toArray();
    }

    private static long[] lengthsIn(String json) {
        try {
            return new ObjectMapper()
                    .readTree(json)
                    .path("shape")
                    .valueStream()
                    .mapToLong(JsonNode::asLong)
                    .toArray();
        } catch (JsonProcessingException e) {
            throw new IllegalArgumentException("the metadata of a fixed-shape tensor is JSON, but got " + json, e);
        }
    }

    private static ArrowType typeOf(DType dtype) {
        return switch (dtype) {
            case FP16 -> new ArrowType.FloatingPoint(FloatingPointPrecision.HALF);
            case FP32 -> new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE);
            case FP64 -> new ArrowType.FloatingPoint(FloatingPointPrecision.DOUBLE);
            case INT8, INT16, INT32, INT64 -> new ArrowType.Int(dtype.bytes() * Byte.SIZE, true);
            default -> new ArrowType.Int(dtype.bytes() * Byte.SIZE, false);
        };
    }
}
