package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;
import dev.shunt.comm.internal.far.Region;
import org.jspecify.annotations.Nullable;

/**
 * All the memory that one handle's kernels use on one rank, apart from the caller's tensors.
 *
 * @param segment the lane's staging
 * @param mailboxes its counterpart for far peers, if there are any
 * @param kept the address of the {@link HandleLayout}
 */
public record Binding(
        Team team,
        Geometry geometry,
        Watch watch,
        Signals signals,
        Window segment,
        @Nullable Region mailboxes,
        long kept,
        ExpertTables tables) {}
