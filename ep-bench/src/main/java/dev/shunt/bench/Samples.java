package dev.shunt.bench;

import dev.shunt.device.internal.Sizes;
import java.util.List;

/** Times of one operation, in microseconds. */
record Samples(List<Double> micros) {
    double median() {
        List<Double> sorted = sorted();
        return (sorted.get((sorted.size() - 1) / 2) + sorted.get(sorted.size() / 2)) / 2;
    }

    /** By nearest rank. */
    double p99() {
        return sorted().get((int) Sizes.ceilDiv(99L * micros.size(), 100) - 1);
    }

    private List<Double> sorted() {
        return micros.stream().sorted().toList();
    }
}
