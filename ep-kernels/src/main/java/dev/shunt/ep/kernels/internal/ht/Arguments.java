package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.comm.internal.memory.WindowTable;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.config.Overflow;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.ReceivedTopK;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.args.TopK;
import dev.shunt.ep.kernels.internal.ht.layout.ForwardingTable;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.PlanLayout;
import dev.shunt.ep.kernels.internal.ht.layout.StagingLayout;
import dev.shunt.ep.kernels.internal.launch.Chunking;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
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
            .pointsTo(PlanLayout.TOKEN_RECORD)
            .pointsTo(PlanLayout.TOP_K_RECORD)
            .pointsTo(PlanLayout.ORIGIN);

    // Written once.
    private static final int FORWARDING = STRUCT.struct("forwarding", ForwardingTable.ARGUMENT);
    private static final int METADATA_BYTES = STRUCT.int64("staging.metadataBytes");
    private static final int ROUTING_ENTRIES_OFFSET = STRUCT.int64("staging.routingEntriesOffset");
    private static final int BASES_OFFSET = STRUCT.int64("staging.basesOffset");
    private static final int PLACES_OFFSET = STRUCT.int64("staging.placesOffset");
    private static final int NODE_SUMS_OFFSET = STRUCT.int64("staging.nodeSumsOffset");
    private static final int COLUMN_BYTES = STRUCT.int64("staging.columnBytes");
    private static final int UNSTAGED_BYTES = STRUCT.int32("staging.unstagedBytes");
    private static final int CHANNEL_LIMIT = STRUCT.int32("staging.channelLimit");
    private static final int NET_BUFFERS = STRUCT.int64("netBuffers.base");
    private static final int NET_BUFFERS_HALF_BYTES = STRUCT.int64("netBuffers.halfBytes");
    private static final int NET_BUFFER_BYTES = STRUCT.int64("netBuffers.netBufferBytes");
    private static final int NET_BUFFER_COUNT = STRUCT.int32("netBuffers.count");
    private static final int NET_BUFFERS_REGION = STRUCT.int32("netBuffers.region");
    private static final int SUMMARY = STRUCT.int64("plan.summary");
    private static final int COUNTS = STRUCT.int64("plan.counts");
    private static final int PADDED_COUNTS = STRUCT.int64("plan.paddedCounts");
    private static final int OFFSETS = STRUCT.int64("plan.offsets");
    private static final int EXPERT_SUMS = STRUCT.int64("plan.expertSums");
    private static final int RANK_SUMS = STRUCT.int64("plan.rankSums");
    private static final int STARTS = STRUCT.int64("plan.starts");
    private static final int EXPORTED = STRUCT.int64("plan.exported");
    private static final int IMPORTED = STRUCT.int64("plan.imported");
    private static final int TICKETS = STRUCT.int64("plan.tickets");
    private static final int ORIGINS = STRUCT.int64("plan.origins");
    private static final int TOKEN_RECORDS = STRUCT.int64("plan.records");
    private static final int TOP_K_RECORDS = STRUCT.int64("plan.topKRecords");
    private static final int PLACEMENT = STRUCT.struct("placement", PlacementTables.ARGUMENT);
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
    static final int HAS_FEW_SMS = STRUCT.int32("hasFewSms");

    // Written by each call.
    static final TopK TOP_K = new TopK(STRUCT);
    static final ReceivedTopK RECEIVED_TOP_K = new ReceivedTopK(STRUCT);
    static final RowArguments TENSORS = new RowArguments(STRUCT);
    static final int OFFER = STRUCT.int64("offer");
    static final int GIVEN_WEIGHTS = STRUCT.int64("givenWeights");
    static final int MUST_DELIVER = STRUCT.int32("mustDeliver");
    static final int BATCH = STRUCT.int32("batch");
    static final int ROWS = STRUCT.int32("rows");
    static final int WEIGHTED = STRUCT.int32("weighted");
    static final int FROM_TICK = STRUCT.int32("fromTick");
    static final int TO_TICK = STRUCT.int32("toTick");
    static final int EARLY_ROUNDS = STRUCT.int32("earlyRounds");

    static final List<Fact> FACTS = List.of(new Fact("shunt::ht::kSlots", Chunking.SLOTS));

    private Arguments() {}

    /** Writes what stays the same from call to call. */
    static void bind(ByteBuffer arguments, Binding binding, HtLayout layout, ByteBuffer forwarding) {
        Geometry geometry = layout.geometry();
        CommonArguments.bind(arguments, binding);
        RECEIVED_TOP_K.bind(arguments, binding.placement());
        TENSORS.bind(arguments, geometry);
        binding.placement().writeArgument(arguments, PLACEMENT);
        arguments.put(FORWARDING, forwarding, 0, forwarding.capacity());
        bindStaging(arguments, binding, layout);
        bindPlan(arguments, binding.kept(), layout.plan());
        int buckets = StagingLayout.buckets(geometry);
        arguments
                .putInt(BUCKETS, buckets)
                .putInt(CHUNK_WORDS, Math.min(MOST_CHUNK_WORDS, KernelShape.histogramWordsFor(buckets)))
                .putInt(RANK_BUCKETS, geometry.rankBuckets())
                .putInt(LOCAL_EXPERTS, geometry.localExperts(binding.comm().rank()))
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(CHUNK_TOKENS, layout.chunking().tokens())
                .putInt(CHUNKS, layout.chunking().count())
                .putInt(ALIGNMENT, geometry.handle().alignment())
                .putInt(CAPACITY, geometry.rowLimit())
                .putInt(FAILS_ON_OVERFLOW, geometry.handle().overflow() == Overflow.FAIL ? 1 : 0)
                .putInt(LAG, layout.chunking().lag())
                .putLong(OFFER, WindowTable.NO_WINDOW);
    }

    private static void bindStaging(ByteBuffer arguments, Binding binding, HtLayout layout) {
        StagingLayout staging = layout.staging();
        arguments
                .putLong(METADATA_BYTES, staging.metadataBytes())
                .putLong(ROUTING_ENTRIES_OFFSET, staging.routingEntriesOffset())
                .putLong(BASES_OFFSET, staging.basesOffset())
                .putLong(PLACES_OFFSET, staging.placesOffset())
                .putLong(NODE_SUMS_OFFSET, staging.nodeSumsOffset())
                .putLong(COLUMN_BYTES, staging.columnBytes())
                .putInt(UNSTAGED_BYTES, layout.geometry().unstagedBytes())
                .putInt(CHANNEL_LIMIT, layout.forwarding().mostChannels())
                .putLong(NET_BUFFERS, binding.regionAddress())
                .putLong(NET_BUFFERS_HALF_BYTES, binding.regionHalfBytes())
                .putLong(NET_BUFFER_BYTES, staging.netBufferBytes())
                .putInt(NET_BUFFER_COUNT, staging.netBuffers())
                .putInt(NET_BUFFERS_REGION, binding.regionId());
    }

    private static void bindPlan(ByteBuffer arguments, long kept, PlanLayout plan) {
        arguments
                .putLong(SUMMARY, kept)
                .putLong(COUNTS, kept + plan.counts())
                .putLong(PADDED_COUNTS, kept + plan.paddedCounts())
                .putLong(OFFSETS, kept + plan.offsets())
                .putLong(EXPERT_SUMS, kept + plan.expertSums())
                .putLong(RANK_SUMS, kept + plan.rankSums())
                .putLong(STARTS, kept + plan.starts())
                .putLong(EXPORTED, kept + plan.exported())
                .putLong(IMPORTED, kept + plan.imported())
                .putLong(TICKETS, kept + plan.tickets())
                .putLong(ORIGINS, kept + plan.origins())
                .putLong(TOKEN_RECORDS, kept + plan.records())
                .putLong(TOP_K_RECORDS, kept + plan.topKRecords());
    }
}
