package dev.shunt.ep.kernels.internal;

import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Watch;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.util.List;

/** The struct that the low-latency kernels take. The device half is {@code ll/step.cuh}. */
final class Arguments {
    static final int SEND = 1;
    static final int COMPLETE = 2;

    /** Dispatch's note is the number of tokens, with this bit set if their rows were pushed. */
    static final long PUSHED = 1L << 32;

    static final StructLayout STRUCT =
            new StructLayout("shunt::ll::Arguments").pointsTo(HandleLayout.HOME).pointsTo(HandleLayout.ARRIVAL);

    // Written once.
    private static final int WATCH = STRUCT.struct("watch", Watch.ARGUMENT);
    private static final int SIGNALS = STRUCT.struct("signals", Signals.ARGUMENT);
    private static final int STAGING_OWN = STRUCT.int64("staging.own");
    private static final int STAGING_WINDOWS = STRUCT.int64("staging.windows");
    private static final int HALF_BYTES = STRUCT.int64("staging.halfBytes");
    private static final int WEIGHTS_OFFSET = STRUCT.int64("staging.weightsOffset");
    private static final int SLOTS_OFFSET = STRUCT.int64("staging.slotsOffset");
    private static final int ROWS_OFFSET = STRUCT.int64("staging.rowsOffset");
    private static final int MIRROR_BYTES = STRUCT.int64("staging.mirrorBytes");
    private static final int SOURCE_ENTRIES = STRUCT.int32("staging.sourceEntries");
    private static final int INBOX_SHARES = STRUCT.int32("staging.inboxShares");
    private static final int KEPT_ROUTES = STRUCT.int64("kept.routes");
    private static final int KEPT_WEIGHTS = STRUCT.int64("kept.weights");
    private static final int KEPT_OWN_SLOTS = STRUCT.int64("kept.ownSlots");
    private static final int KEPT_ARRIVAL_COUNTS = STRUCT.int64("kept.arrivalCounts");
    private static final int KEPT_HOMES = STRUCT.int64("kept.homes");
    private static final int KEPT_ARRIVALS = STRUCT.int64("kept.arrivals");
    private static final int PLACEMENT_TABLE = STRUCT.int64("placement.table");
    private static final int EXPERTS = STRUCT.int32("placement.experts");
    private static final int FEWEST = STRUCT.int32("placement.fewest");
    private static final int FULL_RANKS = STRUCT.int32("placement.fullRanks");
    private static final int WINDOW_TABLE = STRUCT.int64("windowTable");
    private static final int EXPERT_IDS = STRUCT.int64("expertIds");
    private static final int MAX_TOKENS = STRUCT.int32("maxTokens");
    private static final int LOCAL_EXPERTS = STRUCT.int32("localExperts");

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
            new Fact("shunt::ll::kPushed", PUSHED));

    private Arguments() {}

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
                .putLong(WEIGHTS_OFFSET, staging.weightsOffset())
                .putLong(SLOTS_OFFSET, staging.slotsOffset())
                .putLong(ROWS_OFFSET, staging.rowsOffset())
                .putLong(MIRROR_BYTES, staging.mirrorBytes())
                .putInt(SOURCE_ENTRIES, staging.sourceEntries())
                .putInt(INBOX_SHARES, staging.inboxShares());

        HandleLayout kept = HandleLayout.of(geometry);
        arguments
                .putLong(KEPT_ROUTES, binding.kept())
                .putLong(KEPT_WEIGHTS, binding.kept() + kept.weights())
                .putLong(KEPT_OWN_SLOTS, binding.kept() + kept.ownSlots())
                .putLong(KEPT_ARRIVAL_COUNTS, binding.kept() + kept.arrivalCounts())
                .putLong(KEPT_HOMES, binding.kept() + kept.homes())
                .putLong(KEPT_ARRIVALS, binding.kept() + kept.arrivals());

        int experts = geometry.config().experts();
        arguments
                .putLong(PLACEMENT_TABLE, binding.tables().routes())
                .putInt(EXPERTS, experts)
                .putInt(FEWEST, experts / geometry.ranks())
                .putInt(FULL_RANKS, experts % geometry.ranks())
                .putLong(WINDOW_TABLE, binding.team().windows().address())
                .putLong(EXPERT_IDS, binding.tables().receivedIds())
                .putInt(MAX_TOKENS, geometry.maxTokens())
                .putInt(
                        LOCAL_EXPERTS,
                        geometry.placement().expertsOn(binding.team().rank()).length);
    }
}
