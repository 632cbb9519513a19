package dev.shunt.cli.common;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.LinkedHashMap;
import java.util.Map;

/** One line of {@code --json} output. */
public final class JsonLine {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Map<String, Object> fields = new LinkedHashMap<>();

    public JsonLine with(String name, Object value) {
        fields.put(name, value);
        return this;
    }

    /** Adds a time, to the nanosecond. */
    public JsonLine withMicros(String name, double micros) {
        return with(name, Math.round(micros * 1000) / 1000.0);
    }

    /** A copy, in order. */
    public Map<String, Object> fields() {
        return new LinkedHashMap<>(fields);
    }

    @Override
    public String toString() {
        return JSON.valueToTree(fields).toString();
    }
}
