package dev.shunt.ep.kernels.internal.ht.layout;

import dev.shunt.ep.kernels.internal.args.Binding;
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

    /** In the memory that a handle has been given. */
    public static HtLayout of(Binding binding) {
        HtLayout least = of(binding.geometry(), binding.comm().topology().oneDevice());
        return binding.geometry().config().masking()
                ? new HtLayout(
                        least.geometry,
                        least.forwarding,
                        least.chunking,
                        least.staging.byWriter(binding, least.forwarding),
                        least.plan)
                : least;
    }

    public boolean multiNode() {
        return forwarding.nodes() > 1;
    }

    /** The bytes of a slot of packed rows. */
    public long slotBytes(RowFormat rows) {
        return (long) chunking.tokens() * rows.wireBytes();
    }

    public long netReceiveOffset(int index) {
        return index * staging.netBufferBytes();
    }

    public long netSendOffset(int index) {
        return netReceiveOffset(staging.netBuffers() + index);
    }
}
