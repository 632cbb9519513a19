package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;

/**
 * All the memory that one handle's kernels use on one rank, apart from the caller's tensors.
 *
 * @param segment the lane's staging
 * @param kept the address of the {@link HandleLayout}
 */
public record Binding(
        Team team, Geometry geometry, Watch watch, Signals signals, Window segment, long kept, ExpertTables tables) {}
