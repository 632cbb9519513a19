package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * The device memory in which a handle keeps what {@code route} worked out.
 *
 * <pre>
 * | summary | rails | counts [3][L] | starts [2][chunks + 1] | exported [chunks][nodes] | imported [chunks][streams] |
 * | tickets [3][chunks] | origins [T][K] | visits [R·T] | legs [R·T][K] |
 * </pre>
 *
 * <p>A visit is a token that the rank has work for: first those that it carries, then those that arrive from other
 * agents, each kind in order of chunk. The counts are of each expert's rows, without and with padding, and its offset.
 */
record PlanLayout(
        long rails,
        long counts,
        long countsBytes,
        long starts,
        long exported,
        long imported,
        long tickets,
        long origins,
        long visits,
        long legs,
        long bytes) {

    static final int CARRIED = 0;
    static final int ARRIVING = 1;

    static final StructLayout SUMMARY = new StructLayout("shunt::ht::Summary");
    static final int SUMMARY_TOTAL = SUMMARY.int32("total");
    static final int SUMMARY_BATCH = SUMMARY.int32("batch");
    static final int SUMMARY_ROUNDS = SUMMARY.int32("rounds");

    /** For a carried token, {@code via} is its position in the source's packed chunk; for another, its agent. */
    static final StructLayout VISIT = new StructLayout("shunt::ht::Visit", 8);

    static final int VISIT_TOKEN = VISIT.int32("token");
    static final int VISIT_STREAM = VISIT.int16("stream");
    static final int VISIT_VIA = VISIT.int16("via");

    /** One of a visit's top-k entries, and the received row that it becomes on this node, or -1. */
    static final StructLayout LEG = new StructLayout("shunt::ht::Leg");

    static final int LEG_ROUTE = LEG.int32("route");
    static final int LEG_SLOT = LEG.int32("slot");
    static final int LEG_WEIGHT = LEG.int32("weight");

    /** An entry of the rank's own: its position in the packed chunk for its node, and the first entry with its id. */
    static final StructLayout ORIGIN = new StructLayout("shunt::ht::Origin", 4);

    static final int ORIGIN_POSITION = ORIGIN.int16("position");
    static final int ORIGIN_FIRST = ORIGIN.int16("first");

    private static final int MOST_STAGES = 3;

    static PlanLayout of(Geometry geometry, ForwardingTable network, Chunking chunking) {
        long chunks = chunking.count();
        long tokens = (long) geometry.ranks() * geometry.maxTokens();
        long rails = aligned(SUMMARY.bytes());
        long counts = rails + aligned(network.tableBytes());
        long countsBytes = words(geometry.rankBuckets());
        long starts = counts + 3 * countsBytes;
        long exported = starts + words(2 * (chunks + 1));
        long imported = exported + words(chunks * network.nodes());
        long tickets = imported + words(chunks * network.mostStreams());
        long origins = tickets + words(MOST_STAGES * chunks);
        long visits = origins + aligned((long) geometry.maxTokens() * geometry.topK() * ORIGIN.bytes());
        long legs = visits + aligned(tokens * VISIT.bytes());
        long bytes = legs + tokens * geometry.topK() * LEG.bytes();
        return new PlanLayout(
                rails, counts, countsBytes, starts, exported, imported, tickets, origins, visits, legs, bytes);
    }

    long paddedCounts() {
        return counts + countsBytes;
    }

    long offsets() {
        return counts + 2 * countsBytes;
    }

    private static long words(long count) {
        return aligned(count * Integer.BYTES);
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
