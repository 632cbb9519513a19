package dev.shunt.quant.internal;

/** The sums of the squares of some values' errors, and of the values. */
public record RoundingError(double ofErrors, double ofValues) {
    public static final RoundingError NONE = new RoundingError(0, 0);
    public static final RoundingError UNDEFINED = new RoundingError(Double.NaN, Double.NaN);

    public RoundingError plus(RoundingError other) {
        return new RoundingError(ofErrors + other.ofErrors, ofValues + other.ofValues);
    }

    /** The norm of the errors over that of the values; NaN if a value is not finite. */
    public double relative() {
        return ofErrors == 0 ? 0 : Math.min(1, Math.sqrt(ofErrors / ofValues));
    }
}
