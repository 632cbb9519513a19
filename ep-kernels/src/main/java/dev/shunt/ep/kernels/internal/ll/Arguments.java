package dev.shunt.ep.kernels.internal.ll;

import dev.shunt.comm.internal.signal.Signals;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.ep.kernels.internal.args.Binding;
import dev.shunt.ep.kernels.internal.args.CommonArguments;
import dev.shunt.ep.kernels.internal.args.ReceivedTopK;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.ep.kernels.internal.args.TopK;
import dev.shunt.ep.kernels.internal.launch.KernelShape;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.ep.kernels.internal.placement.PlacementTables;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.Stream;

/** The struct that the low-latency kernels take. The device half is {@code ll/arguments.cuh}. */
final class Arguments {
    // Counting takes at most this many 32-token words at a time. More would lengthen every look-up.
    private static final int MOST_CHUNK_WORDS = 32;
    private static final int WARP_LANES = 32;
    private static final int WORKER_WARPS = 15;
    private static final int VECTOR_BYTES = 16;

    /** The most ranks among which rows go direct. */
    static final int MOST_DIRECT_RANKS = 256;

    static final StructLayout STRUCT = CommonArguments.startOf("shunt::ll::Arguments")
            .pointsTo(HandleLayout.SUMMARY)
            .pointsTo(HandleLayout.ARRIVAL)
            .pointsTo(HandleLayout.OUTPUT)
            .pointsTo(RankMask.STRUCT);

    // Each call writes those that are not private.
    static final int MODE = STRUCT.int32("mode");
    static final int BATCH = STRUCT.int32("batch");
    static final int WARP_STRETCHES = STRUCT.int32("warpStretches");
    static final int MUST_DELIVER = STRUCT.int32("mustDeliver");
    static final TopK TOP_K = new TopK(STRUCT);
    private static final int PLACEMENT = STRUCT.struct("placement", PlacementTables.ARGUMENT);
    private static final int BUCKETS = STRUCT.int32("buckets.count");
    static final int CHUNK_WORDS = STRUCT.int32("buckets.chunkWords");
    private static final int RANK_BUCKETS = STRUCT.int32("rankBuckets");
    private static final int SHARES_COUNTS = STRUCT.int32("sharesCounts");
    private static final int MAX_TOKENS = STRUCT.int32("maxTokens");
    private static final int GROUPS = STRUCT.int32("groups");
    private static final int GROUP_ROWS = STRUCT.int32("groupRows");
    private static final int SCAN_SHIFT = STRUCT.int32("scanShift");
    private static final int PARTIALS_PER_TOKEN = STRUCT.int32("partialsPerToken");
    private static final int COUNTS_OFFSET = STRUCT.int32("countsOffset");
    static final int WEIGHTED = STRUCT.int32("weighted");
    private static final int ROUTING = STRUCT.struct("routing", LaneBuffer.STRUCT);
    private static final int MARKED = STRUCT.struct("marked", LaneBuffer.STRUCT);
    private static final int STAGING_PART_BYTES = STRUCT.int64("stagingPartBytes");
    private static final int UNSTAGED_BYTES = STRUCT.int32("unstagedBytes");
    private static final int KEPT_SUMMARY = STRUCT.int64("kept.summary");
    private static final int KEPT_ROUTES = STRUCT.int64("kept.routes");
    static final int KEPT_WEIGHTS = STRUCT.int64("kept.weights");
    private static final int KEPT_SLOTS = STRUCT.int64("kept.slots");
    private static final int KEPT_FIRSTS = STRUCT.int64("kept.firsts");
    private static final int KEPT_ARRIVALS = STRUCT.int64("kept.arrivals");
    static final int KEPT_OUTPUTS = STRUCT.int64("kept.outputs");
    private static final int KEPT_SOURCE_COUNTS = STRUCT.int64("kept.sourceCounts");
    static final int COUNTS = STRUCT.int64("counts");
    static final ReceivedTopK RECEIVED_TOP_K = new ReceivedTopK(STRUCT);
    static final RowArguments TENSORS = new RowArguments(STRUCT);
    static final int SCALES_OFFER = STRUCT.int64("scalesOffer");
    private static final int NETWORK = STRUCT.int64("network.base");
    private static final int NETWORK_HALF_BYTES = STRUCT.int64("network.halfBytes");
    private static final int NETWORK_BUFFER_BYTES = STRUCT.int64("network.bufferBytes");
    private static final int NETWORK_ROWS_OFFSET = STRUCT.int64("network.rowsOffset");
    private static final int NETWORK_REGION = STRUCT.int32("network.region");
    private static final int NETWORK_SWAPS = STRUCT.int32("network.swaps");
    private static final int GROUP = STRUCT.struct("group", Signals.ARGUMENT);
    private static final int MASK = STRUCT.int64("mask");
    private static final int SENDERS = STRUCT.int64("senders.ranks");
    private static final int SENDER_INDICES = STRUCT.int64("senders.indexOfRank");
    private static final int STAGING_PARTS = STRUCT.int64("senders.stagingPartOfRank");
    private static final int GIVEN_WEIGHTS = STRUCT.int64("given.weights");
    private static final int GIVEN_OUTPUTS = STRUCT.int64("given.outputs");

    static final List<Fact> FACTS = Stream.of(
                    Mode.FACTS,
                    RankMask.FACTS,
                    List.of(
                            new Fact("shunt::kWorkerWarps", WORKER_WARPS),
                            new Fact("shunt::ll::kMaxDirectRanks", MOST_DIRECT_RANKS),
                            new Fact("shunt::ll::Arrival::kWantsMarked", HandleLayout.WANTS_MARKED),
                            new Fact("shunt::ll::kMaxChunkTokens", MOST_CHUNK_WORDS * Integer.SIZE)))
            .flatMap(List::stream)
            .toList();

    private Arguments() {}

    /** The most tokens that dispatch counts at a time. */
    static int mostChunkTokens(Geometry geometry) {
        int words = KernelShape.histogramWordsFor(geometry.ranks() * geometry.rankBuckets());
        return Math.min(words, MOST_CHUNK_WORDS) * Integer.SIZE;
    }

    /** The same, if there is also to be room for what the lower sources have counted. */
    static int mostDirectTokens(Geometry geometry) {
        int words = KernelShape.histogramWordsFor(geometry.ranks() * geometry.rankBuckets()) - 1;
        return words == 0 ? -1 : Math.min(words, MOST_CHUNK_WORDS) * Integer.SIZE;
    }

    /** For combine, whose warps each sum a run of stretches: a vector for each lane. */
    static int warpStretches(int batch, int rowBytes, int blocks) {
        int vectorBytes = Math.min(Integer.lowestOneBit(rowBytes), VECTOR_BYTES);
        long stretches = batch * Sizes.ceilDiv(rowBytes, (long) WARP_LANES * vectorBytes);
        return (int) Sizes.ceilDiv(stretches, (long) WORKER_WARPS * blocks);
    }

    /** Writes what stays the same from call to call. */
    static void bind(ByteBuffer arguments, LaneBinding lane) {
        Binding binding = lane.base();
        Geometry geometry = binding.geometry();
        CommonArguments.bind(arguments, binding);
        RECEIVED_TOP_K.bind(arguments, binding.placement());
        TENSORS.bind(arguments, geometry);
        binding.placement().writeArgument(arguments, PLACEMENT);
        int scanLanes = Math.min(geometry.ranks(), WARP_LANES);
        arguments
                .putInt(BUCKETS, geometry.ranks() * geometry.rankBuckets())
                .putInt(RANK_BUCKETS, geometry.rankBuckets())
                .putInt(SHARES_COUNTS, lane.sharesCounts() ? 1 : 0)
                .putInt(WEIGHTED, geometry.weighsInCombine() ? 1 : 0)
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(GROUPS, geometry.groups(binding.comm().rank()))
                .putInt(GROUP_ROWS, geometry.groupRows())
                .putInt(UNSTAGED_BYTES, geometry.unstagedBytes())
                .putLong(SENDERS, binding.senders().senders())
                .putLong(SENDER_INDICES, binding.senders().senderIndices())
                .putLong(STAGING_PARTS, binding.senders().stagingParts())
                .putInt(SCAN_SHIFT, Integer.SIZE - Integer.numberOfLeadingZeros(scanLanes - 1))
                .putInt(PARTIALS_PER_TOKEN, BufferLayout.partialsPerToken(geometry));

        BufferLayout layout = lane.layout();
        lane.routing().writeTo(arguments, ROUTING);
        lane.marked().writeTo(arguments, MARKED);
        arguments
                .putInt(COUNTS_OFFSET, (int) layout.countsOffset())
                .putLong(STAGING_PART_BYTES, layout.stagingPartBytes())
                .putLong(NETWORK, binding.regionAddress())
                .putLong(NETWORK_HALF_BYTES, BufferLayout.networkHalfBytes(binding))
                .putLong(NETWORK_BUFFER_BYTES, layout.networkBufferBytes())
                .putLong(NETWORK_ROWS_OFFSET, layout.networkRowsOffset())
                .putInt(NETWORK_REGION, binding.regionId())
                .putInt(NETWORK_SWAPS, binding.signals().exchange() == null ? 1 : 0);

        HandleLayout kept = HandleLayout.of(geometry);
        arguments
                .putLong(KEPT_SUMMARY, binding.kept() + kept.summary())
                .putLong(KEPT_ROUTES, binding.kept())
                .putLong(KEPT_WEIGHTS, binding.kept() + kept.weights())
                .putLong(KEPT_SLOTS, binding.kept() + kept.slots())
                .putLong(KEPT_FIRSTS, binding.kept() + kept.firsts())
                .putLong(GIVEN_WEIGHTS, binding.kept() + kept.givenWeights())
                .putLong(GIVEN_OUTPUTS, binding.kept() + kept.givenOutputs())
                .putLong(KEPT_ARRIVALS, binding.kept() + kept.arrivals())
                .putLong(KEPT_OUTPUTS, binding.kept() + kept.outputs())
                .putLong(KEPT_SOURCE_COUNTS, binding.kept() + kept.sourceCounts());

        RankMask mask = lane.mask();
        if (mask != null) {
            mask.signals().writeArgument(arguments, GROUP);
            arguments.putLong(MASK, mask.address());
        }
    }

    /** For combine: the weights that were given to it, or else those of the routing, if the handle applies them. */
    static void chooseWeights(ByteBuffer arguments, long kept, HandleLayout layout, boolean given, boolean applied) {
        arguments
                .putLong(KEPT_WEIGHTS, kept + (given ? layout.givenWeights() : layout.weights()))
                .putLong(KEPT_OUTPUTS, kept + (given ? layout.givenOutputs() : layout.outputs()))
                .putInt(WEIGHTED, given || applied ? 1 : 0);
    }

    /** The blocks that exchange given weights: no more than give each worker an entry. */
    static int weightBlocks(Geometry geometry, int most) {
        long entries = (long) geometry.ranks() * geometry.maxTokens() * geometry.topK();
        return (int) Math.min(most, Sizes.ceilDiv(entries, (long) WORKER_WARPS * WARP_LANES));
    }

    /** The words of each bucket's bitmap, for a batch. */
    static int chunkWords(int batch, int mostChunkTokens) {
        return (int) Math.max(1, Sizes.ceilDiv(Math.min(batch, mostChunkTokens), Integer.SIZE));
    }
}
