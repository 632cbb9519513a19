package dev.shunt.ep.kernels.internal.args;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import org.jspecify.annotations.Nullable;

/**
 * All the memory that one handle's kernels use on one rank, apart from the caller's tensors.
 *
 * @param segment the lane's staging
 * @param region its counterpart for internode peers, if there are any
 * @param kept the address of the handle's own memory
 */
public record Binding(
        CommunicatorImpl comm,
        Geometry geometry,
        WaitGuard guard,
        Signals signals,
        Segment segment,
        @Nullable Region region,
        long kept,
        SenderTables senders,
        PlacementTables placement) {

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

    static long halfOf(long bytes) {
        return bytes / 2 / Backend.ALIGNMENT * Backend.ALIGNMENT;
    }
}
