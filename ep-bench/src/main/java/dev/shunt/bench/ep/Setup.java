package dev.shunt.bench.ep;

import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.harness.ep.Usage;

/** The group and the way of calling that a run uses. */
public record Setup(EpConfig config, Usage usage) {}
