package dev.shunt.ep.internal.counters;

import dev.shunt.ep.Counters;
import java.time.Duration;
import java.util.List;

/** The one implementation of {@link Counters}. */
public record CounterValues(List<Long> rows, List<Long> bytes, List<Duration> waited) implements Counters {}
