package dev.shunt.bench.ep;

import dev.shunt.test.EpOptions;
import dev.shunt.test.harness.ep.Split;

/** What {@code ep_bench} has been asked for, once its flags have been checked against one another. */
public record BenchFlags(
        EpOptions options,
        Workload workload,
        Timing timing,
        Split split,
        boolean dispatchOnly,
        boolean maskTest,
        boolean baseline,
        boolean besideGemm,
        boolean validate,
        boolean profile) {}
