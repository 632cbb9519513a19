package dev.shunt.internal;

import org.jspecify.annotations.Nullable;

/** Refuses a null argument of a public call by its name. */
public final class Require {
    private Require() {}

    /** Returns the value. It allocates only when it throws. */
    public static <T> T nonNull(@Nullable T value, String name) {
        if (value == null) {
            throw new IllegalArgumentException("the argument '" + name + "' must not be null");
        }
        return value;
    }

    /** Likewise each of its elements. */
    public static void noNulls(@Nullable Object @Nullable [] values, String name) {
        Object[] given = nonNull(values, name);
        for (int index = 0; index < given.length; index++) {
            nonNull(given[index], name + "[" + index + "]");
        }
    }
}
