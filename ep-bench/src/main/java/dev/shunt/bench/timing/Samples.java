package dev.shunt.bench.timing;

import dev.shunt.device.internal.Sizes;
import java.util.List;

/**
 * Times of one operation, in microseconds.
 *
 * @param micros for each replay of a graph, the mean of its repeats
 * @param singles of single repeats
 */
public record Samples(List<Double> micros, List<Double> singles) {
    /** For graphs of one repeat. */
    public Samples(List<Double> micros) {
        this(micros, micros);
    }

    public double median() {
        List<Double> sorted = micros.stream().sorted().toList();
        return (sorted.get((sorted.size() - 1) / 2) + sorted.get(sorted.size() / 2)) / 2;
    }

    /** By nearest rank. */
    public double p99() {
        return singles.stream().sorted().toList().get((int) Sizes.ceilDiv(99L * singles.size(), 100) - 1);
    }

    /** Without the time of work that was repeated along with the operation. */
    public Samples less(double other) {
        return new Samples(less(micros, other), less(singles, other));
    }

    /** With single repeats that were timed by a clock between them, whose own time is what it added to their mean. */
    public Samples withClocked(List<Double> clocked) {
        double mean =
                clocked.stream().mapToDouble(Double::doubleValue).average().orElseThrow();
        return new Samples(micros, less(clocked, mean - median()));
    }

    private static List<Double> less(List<Double> times, double other) {
        return times.stream().map(time -> time - other).toList();
    }
}
