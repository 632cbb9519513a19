package dev.shunt.device.internal;

import java.util.Locale;

/** Arithmetic on sizes, and their wording. */
public final class Sizes {
    private Sizes() {}

    public static long ceilDiv(long value, long divisor) {
        return (value + divisor - 1) / divisor;
    }

    public static long roundUp(long value, long multiple) {
        return ceilDiv(value, multiple) * multiple;
    }

    /** For people: {@code 512 B}, {@code 29.5 MB}. */
    public static String describe(long bytes) {
        if (bytes < 1000) {
            return bytes + " B";
        }
        int power = (int) (Math.log10((double) bytes) / 3);
        return String.format(Locale.ROOT, "%.1f %sB", bytes / Math.pow(1000, power), "kMGTPE".charAt(power - 1));
    }
}
