/** The speed targets, which {@code ci/benchmark} measures. */
package dev.shunt.bench.targets;
