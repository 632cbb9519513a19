package dev.shunt.ep.kernels.internal.ht.layout;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/**
 * The device memory in which a handle keeps what {@code route} worked out.
 *
 * <pre>
 * | summary | forwarding table | counts [4][L] | rank sums [R] | starts [2][chunks + 1] | exported [chunks][nodes] |
 * | imported [chunks][channels] | tickets [3][chunks] | origins [T][K] | token records [R·T] | top-k records [R·T][K] |
 * | given weights [R·T][K], in the expert-major layout |
 * </pre>
 *
 * <p>A token record is a token that the rank has work for: first those that it carries, then those that arrive from
 * other forwarders, each kind in order of chunk. The counts are of each expert's rows, without and with padding, its
 * offset, and where its rows end.
 */
public record PlanLayout(
        long forwarding,
        long counts,
        long countsBytes,
        long starts,
        long exported,
        long imported,
        long tickets,
        long origins,
        long records,
        long topKRecords,
        long givenWeights,
        long bytes) {

    public static final int CARRIED = 0;
    public static final int ARRIVING = 1;

    public static final StructLayout SUMMARY = new StructLayout("shunt::ht::Summary");
    public static final int SUMMARY_TOTAL = SUMMARY.int32("total");
    public static final int SUMMARY_BATCH = SUMMARY.int32("batch");
    public static final int SUMMARY_ROUNDS = SUMMARY.int32("rounds");
    /** With masking, these follow the summary: the lane's view when the plan, and the forwarding table, were made. */
    public static final int PLAN_VIEW = 16;

    public static final int FORWARDING_VIEW = PLAN_VIEW + Long.BYTES;

    /** For a carried token, {@code via} is its position in the source's packed chunk; for another, its forwarder. */
    public static final StructLayout TOKEN_RECORD = new StructLayout("shunt::ht::TokenRecord", 8);

    public static final int RECORD_TOKEN = TOKEN_RECORD.int32("token");
    public static final int RECORD_CHANNEL = TOKEN_RECORD.int16("channel");
    public static final int RECORD_VIA = TOKEN_RECORD.int16("via");

    /** One of a token record's top-k entries, and the received row that it becomes on this node, or -1. */
    public static final StructLayout TOP_K_RECORD = new StructLayout("shunt::ht::TopKRecord");

    public static final int ENTRY_ROUTE = TOP_K_RECORD.int32("route");
    public static final int ENTRY_SLOT = TOP_K_RECORD.int32("slot");
    public static final int ENTRY_WEIGHT = TOP_K_RECORD.int32("weight");

    /** An entry of the rank's own: its position in the packed chunk for its node, and the first entry with its id. */
    public static final StructLayout ORIGIN = new StructLayout("shunt::ht::Origin", 4);

    public static final int ORIGIN_POSITION = ORIGIN.int16("position");
    public static final int ORIGIN_FIRST = ORIGIN.int16("first");

    private static final int MOST_STAGES = 3;

    public static PlanLayout of(Geometry geometry, ForwardingTable network, Chunking chunking) {
        long chunks = chunking.count();
        long tokens = (long) geometry.ranks() * geometry.maxTokens();
        long forwarding = aligned(SUMMARY.bytes());
        long counts = forwarding + aligned(network.tableBytes());
        long countsBytes = words(geometry.rankBuckets());
        long starts = counts + 4 * countsBytes + words(geometry.ranks());
        long exported = starts + words(2 * (chunks + 1));
        long imported = exported + words(chunks * network.nodes());
        long tickets = imported + words(chunks * network.mostChannels());
        long origins = tickets + words(MOST_STAGES * chunks);
        long records = origins + aligned((long) geometry.maxTokens() * geometry.topK() * ORIGIN.bytes());
        long topKRecords = records + aligned(tokens * TOKEN_RECORD.bytes());
        long givenWeights = topKRecords + tokens * geometry.topK() * TOP_K_RECORD.bytes();
        long bytes = givenWeights + (geometry.isExpertMajor() ? tokens * geometry.topK() * Float.BYTES : 0);
        return new PlanLayout(
                forwarding,
                counts,
                countsBytes,
                starts,
                exported,
                imported,
                tickets,
                origins,
                records,
                topKRecords,
                givenWeights,
                bytes);
    }

    public long paddedCounts() {
        return counts + countsBytes;
    }

    public long offsets() {
        return counts + 2 * countsBytes;
    }

    public long expertSums() {
        return counts + 3 * countsBytes;
    }

    public long rankSums() {
        return counts + 4 * countsBytes;
    }

    private static long words(long count) {
        return aligned(count * Integer.BYTES);
    }

    private static long aligned(long bytes) {
        return Sizes.roundUp(bytes, Backend.ALIGNMENT);
    }
}
