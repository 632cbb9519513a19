package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.Binding;
import dev.shunt.ep.kernels.internal.Cargo;
import dev.shunt.ep.kernels.internal.ExpertTables;
import dev.shunt.ep.kernels.internal.Frame;
import dev.shunt.ep.kernels.internal.Geometry;
import dev.shunt.ep.kernels.internal.KernelShape;
import dev.shunt.ep.kernels.internal.Labels;
import dev.shunt.ep.kernels.internal.TopK;
import java.nio.ByteBuffer;
import java.util.List;

/** The struct that the low-latency kernels take. The device half is {@code ll/step.cuh}. */
final class Arguments {
    // Ordering marks this many 32-token words at a time, if they fit. More would lengthen every look-up.
    private static final int MOST_CHUNK_WORDS = 8;

    static final StructLayout STRUCT = Frame.startOf("shunt::ll::Arguments")
            .pointsTo(HandleLayout.HOME)
            .pointsTo(HandleLayout.OUTPUT)
            .pointsTo(HandleLayout.ARRIVALS)
            .pointsTo(StagingLayout.LISTING)
            .pointsTo(StagingLayout.CHOICE);

    // Written once.
    private static final int LISTINGS_OFFSET = STRUCT.int64("staging.listingsOffset");
    private static final int CHOICES_OFFSET = STRUCT.int64("staging.choicesOffset");
    private static final int LIST_BYTES = STRUCT.int64("staging.listBytes");
    private static final int LIST_STRIDE = STRUCT.int64("staging.listStride");
    private static final int SLOTS_OFFSET = STRUCT.int64("staging.slotsOffset");
    private static final int ROWS_OFFSET = STRUCT.int64("staging.rowsOffset");
    private static final int MIRROR_BYTES = STRUCT.int64("staging.mirrorBytes");
    private static final int INBOX_SHARES = STRUCT.int64("staging.inboxShares");
    private static final int MAILBOXES = STRUCT.int64("mailboxes.base");
    private static final int MAILBOXES_HALF_BYTES = STRUCT.int64("mailboxes.halfBytes");
    private static final int MAILBOX_BYTES = STRUCT.int64("mailboxes.mailboxBytes");
    private static final int MAILBOXES_REGION = STRUCT.int64("mailboxes.region");
    private static final int KEPT_ROUTES = STRUCT.int64("kept.routes");
    private static final int KEPT_WEIGHTS = STRUCT.int64("kept.weights");
    private static final int KEPT_OWN_SLOTS = STRUCT.int64("kept.ownSlots");
    private static final int KEPT_SOURCE_COUNTS = STRUCT.int64("kept.sourceCounts");
    private static final int KEPT_ARRIVALS = STRUCT.int64("kept.arrivals");
    private static final int KEPT_HOMES = STRUCT.int64("kept.homes");
    private static final int KEPT_OUTPUTS = STRUCT.int64("kept.outputs");
    private static final int PLACEMENT = STRUCT.struct("placement", ExpertTables.PLACEMENT);
    private static final int BUCKETS = STRUCT.int32("buckets.count");
    private static final int CHUNK_WORDS = STRUCT.int32("buckets.chunkWords");
    private static final int RANK_BUCKETS = STRUCT.int32("rankBuckets");
    private static final int RANK_BUCKETS_INVERSE = STRUCT.int32("rankBucketsInverse");
    private static final int MAX_TOKENS = STRUCT.int32("maxTokens");
    private static final int LOCAL_EXPERTS = STRUCT.int32("localExperts");

    // Written by each call.
    static final TopK TOP_K = new TopK(STRUCT);
    static final Labels LABELS = new Labels(STRUCT);
    static final Cargo CARGO = new Cargo(STRUCT);
    static final int OFFER = STRUCT.int64("offer");
    static final int COUNTS = STRUCT.int64("counts");
    static final int BATCH = STRUCT.int32("batch");

    static final List<Fact> FACTS = List.of(new Fact("shunt::ll::kIndexBits", StagingLayout.INDEX_BITS));

    private Arguments() {}

    /** Writes what stays the same from call to call. */
    static void bind(ByteBuffer arguments, Binding binding) {
        Geometry geometry = binding.geometry();
        Frame.bind(arguments, binding);
        LABELS.bind(arguments, binding.tables());
        binding.tables().writePlacement(arguments, PLACEMENT);

        StagingLayout staging = StagingLayout.of(binding);
        arguments
                .putLong(LISTINGS_OFFSET, staging.listingsOffset())
                .putLong(CHOICES_OFFSET, staging.choicesOffset())
                .putLong(LIST_BYTES, staging.listBytes())
                .putLong(LIST_STRIDE, staging.listStride())
                .putLong(SLOTS_OFFSET, staging.slotsOffset())
                .putLong(ROWS_OFFSET, staging.rowsOffset())
                .putLong(MIRROR_BYTES, staging.mirrorBytes())
                .putLong(INBOX_SHARES, staging.inboxShares());

        arguments
                .putLong(MAILBOXES, binding.regionAddress())
                .putLong(MAILBOXES_HALF_BYTES, binding.regionHalfBytes())
                .putLong(MAILBOX_BYTES, staging.mailboxBytes())
                .putLong(MAILBOXES_REGION, binding.regionId());

        HandleLayout kept = HandleLayout.of(geometry);
        arguments
                .putLong(KEPT_ROUTES, binding.kept())
                .putLong(KEPT_WEIGHTS, binding.kept() + kept.weights())
                .putLong(KEPT_OWN_SLOTS, binding.kept() + kept.ownSlots())
                .putLong(KEPT_ARRIVALS, binding.kept() + kept.arrivals())
                .putLong(KEPT_SOURCE_COUNTS, binding.kept() + kept.sourceCounts())
                .putLong(KEPT_HOMES, binding.kept() + kept.homes())
                .putLong(KEPT_OUTPUTS, binding.kept() + kept.outputs());

        int buckets = geometry.ranks() * geometry.rankBuckets();
        long wordsNeeded = Math.min(Sizes.ceilDiv(geometry.maxTokens(), Integer.SIZE), MOST_CHUNK_WORDS);
        arguments
                .putInt(BUCKETS, buckets)
                .putInt(CHUNK_WORDS, (int) Math.min(wordsNeeded, KernelShape.tallyWordsFor(buckets)))
                .putInt(RANK_BUCKETS, geometry.rankBuckets())
                .putInt(RANK_BUCKETS_INVERSE, (int) Sizes.ceilDiv(1L << Integer.SIZE, geometry.rankBuckets()))
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(LOCAL_EXPERTS, geometry.localExperts(binding.team().rank()));
    }
}
