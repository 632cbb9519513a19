package dev.shunt.ep.kernels.internal;

import java.util.Locale;

/** The two operations. Ranks tell each other which they are in, and on which handle, as one number. */
public enum Operation {
    DISPATCH,
    COMBINE;

    public int onHandle(int handle) {
        return 2 * handle + (this == COMBINE ? 1 : 0);
    }

    public static Operation of(long number) {
        return number % 2 == 0 ? DISPATCH : COMBINE;
    }

    public static long handleOf(long number) {
        return number / 2;
    }

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
