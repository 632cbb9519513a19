package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.Window;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.internal.Backend;
import org.jspecify.annotations.Nullable;

/**
 * All the memory that one handle's kernels use on one rank, apart from the caller's tensors.
 *
 * @param segment the lane's staging
 * @param region its counterpart for far peers, if there are any
 * @param kept the address of the handle's own memory
 */
public record Binding(
        Team team,
        Geometry geometry,
        Watch watch,
        Signals signals,
        Window segment,
        @Nullable Region region,
        long kept,
        ExpertTables tables) {

    /** It belongs to the segment, so that handles of all sizes keep the halves apart. */
    public long segmentHalfBytes() {
        return halfOf(segment.bytes());
    }

    /** A captured exchange cannot follow the epoch; but it runs in stream order, so it needs only one half. */
    public long regionHalfBytes() {
        return region == null || signals.exchange() != null ? 0 : halfOf(region.bytes());
    }

    public long regionAddress() {
        return region == null ? 0 : region.address();
    }

    public int regionId() {
        return region == null ? 0 : region.id();
    }

    private static long halfOf(long bytes) {
        return bytes / 2 / Backend.ALIGNMENT * Backend.ALIGNMENT;
    }
}
