package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.Overflow;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.ExpertTables;
import dev.shunt.ep.kernels.internal.args.ReceivedTopK;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.args.TopK;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.List;

/** The struct that the high-throughput kernels take. The device half is {@code ht/step.cuh}. */
final class Arguments {
    /** The {@code toTick} of an operation's last launch. */
    static final int LAST_TICK = -1;

    // A tile of tokens is numbered at a time, and has at most this many words of them.
    private static final int MOST_CHUNK_WORDS = 2;

    static final StructLayout STRUCT = CommonArguments.startOf("shunt::ht::Arguments")
            .pointsTo(PlanLayout.SUMMARY)
            .pointsTo(PlanLayout.VISIT)
            .pointsTo(PlanLayout.LEG)
            .pointsTo(PlanLayout.ORIGIN);

    // Written once.
    private static final int RAILS = STRUCT.struct("rails", ForwardingTable.ARGUMENT);
    private static final int MANIFEST_BYTES = STRUCT.int64("staging.manifestBytes");
    private static final int CLAIMS_OFFSET = STRUCT.int64("staging.claimsOffset");
    private static final int BASES_OFFSET = STRUCT.int64("staging.basesOffset");
    private static final int PLACES_OFFSET = STRUCT.int64("staging.placesOffset");
    private static final int NODE_SUMS_OFFSET = STRUCT.int64("staging.nodeSumsOffset");
    private static final int COLUMN_BYTES = STRUCT.int64("staging.columnBytes");
    private static final int MIRRORED = STRUCT.int32("staging.mirrored");
    private static final int STREAM_LIMIT = STRUCT.int32("staging.streamLimit");
    private static final int BOXES = STRUCT.int64("boxes.base");
    private static final int BOXES_HALF_BYTES = STRUCT.int64("boxes.halfBytes");
    private static final int BOX_BYTES = STRUCT.int64("boxes.boxBytes");
    private static final int BOX_COUNT = STRUCT.int32("boxes.count");
    private static final int BOXES_REGION = STRUCT.int32("boxes.region");
    private static final int SUMMARY = STRUCT.int64("plan.summary");
    private static final int COUNTS = STRUCT.int64("plan.counts");
    private static final int PADDED_COUNTS = STRUCT.int64("plan.paddedCounts");
    private static final int OFFSETS = STRUCT.int64("plan.offsets");
    private static final int STARTS = STRUCT.int64("plan.starts");
    private static final int EXPORTED = STRUCT.int64("plan.exported");
    private static final int IMPORTED = STRUCT.int64("plan.imported");
    private static final int TICKETS = STRUCT.int64("plan.tickets");
    private static final int ORIGINS = STRUCT.int64("plan.origins");
    private static final int VISITS = STRUCT.int64("plan.visits");
    private static final int LEGS = STRUCT.int64("plan.legs");
    private static final int PLACEMENT = STRUCT.struct("placement", ExpertTables.PLACEMENT);
    private static final int BUCKETS = STRUCT.int32("buckets.count");
    private static final int CHUNK_WORDS = STRUCT.int32("buckets.chunkWords");
    private static final int RANK_BUCKETS = STRUCT.int32("rankBuckets");
    private static final int LOCAL_EXPERTS = STRUCT.int32("localExperts");
    private static final int MAX_TOKENS = STRUCT.int32("maxTokens");
    private static final int CHUNK_TOKENS = STRUCT.int32("chunkTokens");
    private static final int CHUNKS = STRUCT.int32("chunks");
    private static final int ALIGNMENT = STRUCT.int32("alignment");
    private static final int CAPACITY = STRUCT.int32("capacity");
    private static final int FAILS_ON_OVERFLOW = STRUCT.int32("failsOnOverflow");
    private static final int LAG = STRUCT.int32("lag");
    static final int PACED = STRUCT.int32("paced");

    // Written by each call.
    static final TopK TOP_K = new TopK(STRUCT);
    static final ReceivedTopK LABELS = new ReceivedTopK(STRUCT);
    static final RowArguments CARGO = new RowArguments(STRUCT);
    static final int OFFER = STRUCT.int64("offer");
    static final int BATCH = STRUCT.int32("batch");
    static final int ROWS = STRUCT.int32("rows");
    static final int WEIGHTED = STRUCT.int32("weighted");
    static final int FROM_TICK = STRUCT.int32("fromTick");
    static final int TO_TICK = STRUCT.int32("toTick");
    static final int EARLY_ROUNDS = STRUCT.int32("earlyRounds");

    static final List<Fact> FACTS = List.of(new Fact("shunt::ht::kSlots", Chunking.SLOTS));

    private Arguments() {}

    /** Writes what stays the same from call to call. */
    static void bind(ByteBuffer arguments, Binding binding, HtLayout scheme, ByteBuffer rails) {
        Geometry geometry = scheme.geometry();
        CommonArguments.bind(arguments, binding);
        LABELS.bind(arguments, binding.tables());
        binding.tables().writePlacement(arguments, PLACEMENT);
        arguments.put(RAILS, rails, 0, rails.capacity());
        bindStaging(arguments, binding, scheme);
        bindPlan(arguments, binding.kept(), scheme.plan());
        int buckets = StagingLayout.buckets(geometry);
        arguments
                .putInt(BUCKETS, buckets)
                .putInt(CHUNK_WORDS, Math.min(MOST_CHUNK_WORDS, KernelShape.tallyWordsFor(buckets)))
                .putInt(RANK_BUCKETS, geometry.rankBuckets())
                .putInt(LOCAL_EXPERTS, geometry.localExperts(binding.team().rank()))
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(CHUNK_TOKENS, scheme.chunking().tokens())
                .putInt(CHUNKS, scheme.chunking().count())
                .putInt(ALIGNMENT, geometry.handle().alignment())
                .putInt(CAPACITY, geometry.rowLimit())
                .putInt(FAILS_ON_OVERFLOW, geometry.handle().overflow() == Overflow.FAIL ? 1 : 0)
                .putInt(LAG, scheme.chunking().lag())
                .putLong(OFFER, WindowTable.NO_PLACE);
    }

    private static void bindStaging(ByteBuffer arguments, Binding binding, HtLayout scheme) {
        StagingLayout staging = scheme.staging();
        arguments
                .putLong(MANIFEST_BYTES, staging.manifestBytes())
                .putLong(CLAIMS_OFFSET, staging.claimsOffset())
                .putLong(BASES_OFFSET, staging.basesOffset())
                .putLong(PLACES_OFFSET, staging.placesOffset())
                .putLong(NODE_SUMS_OFFSET, staging.nodeSumsOffset())
                .putLong(COLUMN_BYTES, staging.columnBytes())
                .putInt(MIRRORED, StagingLayout.isMirrored(scheme.geometry()) ? 1 : 0)
                .putInt(STREAM_LIMIT, scheme.rails().mostStreams())
                .putLong(BOXES, binding.regionAddress())
                .putLong(BOXES_HALF_BYTES, binding.regionHalfBytes())
                .putLong(BOX_BYTES, staging.boxBytes())
                .putInt(BOX_COUNT, staging.boxes())
                .putInt(BOXES_REGION, binding.regionId());
    }

    private static void bindPlan(ByteBuffer arguments, long kept, PlanLayout plan) {
        arguments
                .putLong(SUMMARY, kept)
                .putLong(COUNTS, kept + plan.counts())
                .putLong(PADDED_COUNTS, kept + plan.paddedCounts())
                .putLong(OFFSETS, kept + plan.offsets())
                .putLong(STARTS, kept + plan.starts())
                .putLong(EXPORTED, kept + plan.exported())
                .putLong(IMPORTED, kept + plan.imported())
                .putLong(TICKETS, kept + plan.tickets())
                .putLong(ORIGINS, kept + plan.origins())
                .putLong(VISITS, kept + plan.visits())
                .putLong(LEGS, kept + plan.legs());
    }
}
