package dev.shunt.io.internal.file;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.exc.StreamConstraintsException;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.core.util.DefaultPrettyPrinter;
import com.fasterxml.jackson.core.util.Separators;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import dev.shunt.device.internal.Sizes;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalLong;

/** Reads and writes the JSON files of a checkpoint, as Python does: NaN and Infinity are numbers. */
public final class JsonFiles {
    private static final System.Logger LOG = System.getLogger("dev.shunt");
    private static final long MAX_BYTES = 100_000_000;
    // A header of 250,000 tensors has about this many. Their tree fits a small heap, which 100 MB of them would not.
    private static final long MAX_TOKENS = 3_000_000;

    private static final ObjectMapper JSON = bounded()
            .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
            .disable(JsonWriteFeature.WRITE_NAN_AS_STRINGS)
            .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
            .build();

    private JsonFiles() {}

    public static JsonMapper.Builder bounded() {
        StreamReadConstraints limits =
                StreamReadConstraints.builder().maxTokenCount(MAX_TOKENS).build();
        return JsonMapper.builder(
                JsonFactory.builder().streamReadConstraints(limits).build());
    }

    /** What is wrong with some JSON, to follow "it". */
    public static String describe(IOException problem) {
        if (problem instanceof StreamConstraintsException limit) {
            return "is past a limit for JSON: " + limit.getOriginalMessage().replaceAll(", from `.*`", "");
        }
        return problem instanceof JsonProcessingException syntax && syntax.getLocation() != null
                ? "is not valid JSON, at line " + syntax.getLocation().getLineNr() + ": " + syntax.getOriginalMessage()
                : "is not valid JSON: " + problem.getMessage();
    }

    public static ObjectNode read(Path file) {
        byte[] bytes;
        try {
            if (Files.exists(file) && !Files.isRegularFile(file)) {
                throw new BadFileException(file, "it is a folder, a pipe or a device; name a file");
            }
            if (Files.size(file) > MAX_BYTES) {
                throw new BadFileException(
                        file, "it is larger than " + Sizes.describe(MAX_BYTES) + ", the limit for JSON");
            }
            bytes = Files.readAllBytes(file);
        } catch (IOException e) {
            throw new BadFileException(file, "cannot read it", e);
        }
        return parse(file, bytes);
    }

    /** Of bytes that stand for a file. */
    public static ObjectNode parse(Path file, byte[] bytes) {
        try {
            if (JSON.readTree(bytes) instanceof ObjectNode object) {
                return object;
            }
            throw new BadFileException(file, "it is not a JSON object");
        } catch (IOException e) {
            throw new BadFileException(file, diagnose(bytes, e));
        }
    }

    /** In any case, since people type these files. */
    public static JsonNode field(JsonNode object, String name) {
        return object.propertyStream()
                .filter(entry -> entry.getKey().strip().equalsIgnoreCase(name))
                .map(Map.Entry::getValue)
                .findFirst()
                .orElse(object.path(name));
    }

    /** Of each key of an object that is not known, and so may be misspelt. One that starts with _ is a comment. */
    public static void warnOfOtherKeys(Path file, String subject, JsonNode object, List<String> known) {
        object.propertyStream()
                .map(entry -> entry.getKey().strip())
                .filter(key -> !key.startsWith("_") && !known.contains(key.toLowerCase(Locale.ROOT)))
                .forEach(key -> LOG.log(
                        Level.WARNING,
                        BadFileException.printable(file + ": " + subject + " has the key '" + key
                                + "', which is ignored; the keys are " + String.join(", ", known))));
    }

    /** Of 4, 4.0 or "4". */
    public static OptionalLong wholeNumber(JsonNode value) {
        try {
            return OptionalLong.of(new BigDecimal(value.asText().strip()).longValueExact());
        } catch (NumberFormatException | ArithmeticException e) {
            return OptionalLong.empty();
        }
    }

    private static String diagnose(byte[] bytes, IOException problem) {
        if (new String(bytes, StandardCharsets.ISO_8859_1).startsWith(BadFileException.LFS_START)) {
            return BadFileException.LFS_PROBLEM;
        }
        return "it " + describe(problem);
    }

    public static byte[] bytesOf(ObjectNode object) throws IOException {
        DefaultPrettyPrinter printer = new DefaultPrettyPrinter(
                Separators.createDefaultInstance().withObjectFieldValueSpacing(Separators.Spacing.AFTER));
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        bytes.writeBytes(JSON.writer(printer).writeValueAsBytes(object));
        bytes.write('\n');
        return bytes.toByteArray();
    }
}
