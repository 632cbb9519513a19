package dev.shunt.reshard.internal.program;

import java.util.List;
import java.util.function.ToLongBiFunction;

/**
 * How a plan tracks changes, and where it keeps what that takes.
 *
 * @param baselines gives the address for some elements' identity and bytes; 0 if they are not compared
 * @param work the address of {@link ChangeLowering#workBytes}
 * @param twoSided whether the size of what goes to an internode peer must be known beforehand
 */
public record Tracking(
        ToLongBiFunction<List<Object>, Long> baselines, long work, boolean checksums, boolean twoSided) {}
