package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;

/** Everything that follows from a handle's geometry, and from whether its ranks all share one device. */
public record HtLayout(
        Geometry geometry, ForwardingTable forwarding, Chunking chunking, StagingLayout staging, PlanLayout plan) {
    public static HtLayout of(Geometry geometry, boolean oneDevice) {
        ForwardingTable forwarding = new ForwardingTable(geometry);
        Chunking chunking = Chunking.of(geometry, StagingLayout.rowsPerToken(geometry, forwarding), oneDevice);
        return new HtLayout(
                geometry,
                forwarding,
                chunking,
                StagingLayout.of(geometry, forwarding, chunking),
                PlanLayout.of(geometry, forwarding, chunking));
    }

    boolean multiNode() {
        return forwarding.nodes() > 1;
    }

    /** The bytes of a slot of packed rows. */
    public long slotBytes(RowFormat rows) {
        return (long) chunking.tokens() * rows.wireBytes();
    }

    long netReceiveOffset(int index) {
        return index * staging.netBufferBytes();
    }

    long netSendOffset(int index) {
        return netReceiveOffset(staging.netBuffers() + index);
    }
}
