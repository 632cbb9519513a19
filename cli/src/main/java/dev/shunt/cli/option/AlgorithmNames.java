package dev.shunt.cli.option;

import dev.shunt.ep.config.Algorithm;

/** Converts the name of an algorithm. */
public final class AlgorithmNames extends Choice<Algorithm> {
    public AlgorithmNames() {
        add(Algorithm.LOW_LATENCY, "ll", "low-latency");
        add(Algorithm.HIGH_THROUGHPUT, "ht", "high-throughput");
    }
}
