package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.RowFormat;

/** Everything that follows from a handle's geometry, and from whether its ranks all share one device. */
record Scheme(Geometry geometry, Rails rails, Chunking chunking, StagingLayout staging, PlanLayout plan) {
    static Scheme of(Geometry geometry, boolean oneDevice) {
        Rails rails = new Rails(geometry);
        Chunking chunking = Chunking.of(geometry, rails, oneDevice);
        return new Scheme(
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
    long slotBytes(RowFormat rows) {
        return (long) chunking.tokens() * rows.wireBytes();
    }

    long inBoxOffset(int index) {
        return index * staging.boxBytes();
    }

    long outBoxOffset(int index) {
        return inBoxOffset(staging.boxes() + index);
    }
}
