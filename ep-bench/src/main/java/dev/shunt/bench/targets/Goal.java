package dev.shunt.bench.targets;

import java.util.Locale;
import java.util.function.Function;

/**
 * A row of the table of targets.
 *
 * @param target NaN if the figure is only reported
 */
record Goal(String name, Unit unit, double target, Function<Runs, Result> measure) {
    static final String HEADING =
            String.format(Locale.ROOT, "%-50s %9s %9s %9s %9s", "case", "us", "floor us", "figure", "target");

    enum Unit {
        MICROS("us"),
        SECONDS("s"),
        OVER_FLOOR("us over the floor"),
        ADDED("us more"),
        STAGED("x staged"),
        FLOORS("x floor"),
        TUNED("x tuned"),
        FP8("x fp8"),
        FULL("x a full run"),
        ALONE("x alone"),
        PER_SM("GB/s an SM, or more");

        private final String words;

        Unit(String words) {
            this.words = words;
        }
    }

    /** The times are NaN where there are none. */
    record Result(double figure, double micros, double floorMicros) {
        static Result of(double figure, Runs.Timing timing) {
            return new Result(figure, timing.micros(), timing.floorMicros());
        }

        static Result alone(double figure) {
            return new Result(figure, Double.NaN, Double.NaN);
        }
    }

    /** The one that is further from meeting the target. */
    Result worseOf(Result one, Result other) {
        return (unit == Unit.PER_SM) == (one.figure < other.figure) ? one : other;
    }

    boolean isMissedBy(Result result) {
        return unit == Unit.PER_SM ? result.figure < target : result.figure > target;
    }

    String rowOf(Result result) {
        return String.format(
                Locale.ROOT,
                "%-50s %9s %9s %9s %9s %s%s",
                name,
                shown(result.micros, "%.1f"),
                shown(result.floorMicros, "%.1f"),
                shown(result.figure, "%.2f"),
                shown(target, "%.2f"),
                unit.words,
                isMissedBy(result) ? "  MISSED" : "");
    }

    private static String shown(double value, String format) {
        return Double.isNaN(value) ? "-" : String.format(Locale.ROOT, format, value);
    }
}
