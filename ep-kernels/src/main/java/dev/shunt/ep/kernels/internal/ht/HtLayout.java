package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.ep.kernels.internal.shape.RowFormat;

/** Everything that follows from a handle's geometry, and from whether its ranks all share one device. */
public record HtLayout(
        Geometry geometry, ForwardingTable rails, Chunking chunking, StagingLayout staging, PlanLayout plan) {
    public static HtLayout of(Geometry geometry, boolean oneDevice) {
        ForwardingTable rails = new ForwardingTable(geometry);
        Chunking chunking = Chunking.of(geometry, rails, oneDevice);
        return new HtLayout(
                geometry,
                rails,
                chunking,
                StagingLayout.of(geometry, rails, chunking),
                PlanLayout.of(geometry, rails, chunking));
    }

    boolean anyFar() {
        return rails.nodes() > 1;
    }

    /** The bytes of a slot of packed rows. */
    public long slotBytes(RowFormat rows) {
        return (long) chunking.tokens() * rows.wireBytes();
    }

    long inBoxOffset(int index) {
        return index * staging.boxBytes();
    }

    long outBoxOffset(int index) {
        return inBoxOffset(staging.boxes() + index);
    }
}
