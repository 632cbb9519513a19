package dev.shunt.ep.kernels.internal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.far.Region;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** The struct that the low-latency kernels take. The device half is {@code ll/step.cuh}. */
final class Arguments {
    static final int SEND = 1;
    static final int COMPLETE = 2;

    // Dispatch's note.
    static final long PULLED = 0;
    static final long PUSHED = 1;

    // Ordering marks this many 32-token words at a time, if they fit. More would lengthen every look-up.
    private static final int MOST_CHUNK_WORDS = 8;

    static final StructLayout STRUCT = new StructLayout("shunt::ll::Arguments")
            .pointsTo(HandleLayout.HOME)
            .pointsTo(HandleLayout.OUTPUT)
            .pointsTo(HandleLayout.ARRIVALS)
            .pointsTo(StagingLayout.LISTING)
            .pointsTo(StagingLayout.CHOICE);

    // Written once.
    private static final int WATCH = STRUCT.struct("watch", Watch.ARGUMENT);
    private static final int SIGNALS = STRUCT.struct("signals", Signals.ARGUMENT);
    private static final int STAGING_OWN = STRUCT.int64("staging.own");
    private static final int STAGING_WINDOWS = STRUCT.int64("staging.windows");
    private static final int HALF_BYTES = STRUCT.int64("staging.halfBytes");
    private static final int LISTINGS_OFFSET = STRUCT.int64("staging.listingsOffset");
    private static final int CHOICES_OFFSET = STRUCT.int64("staging.choicesOffset");
    private static final int LIST_BYTES = STRUCT.int64("staging.listBytes");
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
    private static final int PLACEMENT_TABLE = STRUCT.int64("placement.table");
    private static final int EXPERTS = STRUCT.int32("placement.experts");
    private static final int WINDOW_TABLE = STRUCT.int64("windowTable");
    private static final int EXPERT_IDS = STRUCT.int64("expertIds");
    private static final int MAX_TOKENS = STRUCT.int32("maxTokens");
    private static final int LOCAL_EXPERTS = STRUCT.int32("localExperts");
    private static final int RANK_BUCKETS = STRUCT.int32("rankBuckets");
    private static final int CHUNK_WORDS = STRUCT.int32("chunkWords");

    // Written by each call.
    static final int INPUT = STRUCT.int64("input");
    static final int OUTPUT = STRUCT.int64("output");
    static final int IDS = STRUCT.int64("ids");
    static final int WEIGHTS = STRUCT.int64("weights");
    static final int COUNTS = STRUCT.int64("counts");
    static final int RECEIVED_IDS = STRUCT.int64("receivedIds");
    static final int RECEIVED_WEIGHTS = STRUCT.int64("receivedWeights");
    static final int NOTE = STRUCT.int64("note");
    static final int OPERATION = STRUCT.int32("operation");
    static final int PHASES = STRUCT.int32("phases");
    static final int BATCH = STRUCT.int32("batch");
    static final int ID_BYTES = STRUCT.int32("idBytes");
    static final int RECEIVED_ID_BYTES = STRUCT.int32("receivedIdBytes");

    static final List<Fact> FACTS = List.of(
            new Fact("shunt::ll::kSend", SEND),
            new Fact("shunt::ll::kComplete", COMPLETE),
            new Fact("shunt::ll::kPushed", PUSHED),
            new Fact("shunt::ll::kIndexBits", StagingLayout.INDEX_BITS));

    private Arguments() {}

    /** A captured exchange cannot follow the epoch; but it runs in stream order, so it needs only one half. */
    static long mailboxHalfBytes(Binding binding) {
        return binding.signals().exchange() != null
                ? 0
                : requireNonNull(binding.mailboxes()).bytes() / 2;
    }

    /** Writes what stays the same from call to call. */
    static void bind(ByteBuffer arguments, Binding binding) {
        Geometry geometry = binding.geometry();
        binding.watch().writeArgument(arguments, WATCH);
        binding.signals().writeArgument(arguments, SIGNALS);

        StagingLayout staging = StagingLayout.of(geometry);
        arguments
                .putLong(STAGING_OWN, binding.segment().address())
                .putLong(STAGING_WINDOWS, binding.segment().addressTable())
                .putLong(HALF_BYTES, StagingLayout.halfBytesOf(binding.segment()))
                .putLong(LISTINGS_OFFSET, staging.listingsOffset())
                .putLong(CHOICES_OFFSET, staging.choicesOffset())
                .putLong(LIST_BYTES, staging.listBytes())
                .putLong(SLOTS_OFFSET, staging.slotsOffset())
                .putLong(ROWS_OFFSET, staging.rowsOffset())
                .putLong(MIRROR_BYTES, staging.mirrorBytes())
                .putLong(INBOX_SHARES, staging.inboxShares());

        Region mailboxes = binding.mailboxes();
        if (mailboxes != null) {
            arguments
                    .putLong(MAILBOXES, mailboxes.address())
                    .putLong(MAILBOXES_HALF_BYTES, mailboxHalfBytes(binding))
                    .putLong(MAILBOX_BYTES, staging.mailboxBytes())
                    .putLong(MAILBOXES_REGION, mailboxes.id());
        }

        HandleLayout kept = HandleLayout.of(geometry);
        arguments
                .putLong(KEPT_ROUTES, binding.kept())
                .putLong(KEPT_WEIGHTS, binding.kept() + kept.weights())
                .putLong(KEPT_OWN_SLOTS, binding.kept() + kept.ownSlots())
                .putLong(KEPT_ARRIVALS, binding.kept() + kept.arrivals())
                .putLong(KEPT_SOURCE_COUNTS, binding.kept() + kept.sourceCounts())
                .putLong(KEPT_HOMES, binding.kept() + kept.homes())
                .putLong(KEPT_OUTPUTS, binding.kept() + kept.outputs());

        long wordsThatFit = 2 * Limit.BUCKETS.most() / ((long) geometry.ranks() * geometry.rankBuckets()) - 1;
        long wordsNeeded = Math.min(Sizes.ceilDiv(geometry.maxTokens(), Integer.SIZE), MOST_CHUNK_WORDS);
        arguments
                .putLong(PLACEMENT_TABLE, binding.tables().routes())
                .putInt(EXPERTS, geometry.config().experts())
                .putInt(RANK_BUCKETS, geometry.rankBuckets())
                .putInt(CHUNK_WORDS, (int) Math.min(wordsNeeded, wordsThatFit))
                .putLong(WINDOW_TABLE, binding.team().windows().address())
                .putLong(EXPERT_IDS, binding.tables().receivedIds())
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(
                        LOCAL_EXPERTS,
                        geometry.placement().expertsOn(binding.team().rank()).length);
    }
}
