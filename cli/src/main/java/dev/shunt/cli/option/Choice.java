package dev.shunt.cli.option;

import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/** Converts a flag's value by a table of names, in any case. Subclass it for each flag. */
public abstract class Choice<T> implements ITypeConverter<T> {
    private final Map<String, T> byName = new LinkedHashMap<>();

    /** A constant, as flags spell it. */
    public static String nameOf(Enum<?> constant) {
        return constant.name().toLowerCase(Locale.ROOT).replace('_', '-');
    }

    protected final void add(T value, String... names) {
        for (String name : names) {
            byName.put(name, value);
        }
    }

    @Override
    public final T convert(String text) {
        T value = byName.get(text.strip().toLowerCase(Locale.ROOT).replace('_', '-'));
        if (value == null) {
            throw new TypeConversionException("'" + text + "' is not one of " + String.join(", ", byName.keySet()));
        }
        return value;
    }
}
