package dev.shunt.reshard.internal.program;

import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.DType;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;

/** The structs of {@code reshard/program.cuh}. */
public final class ProgramStructs {
    public static final int WARP_GROUP_THREADS = 256;
    public static final int WARP_GROUPS = 4;
    public static final int TAG_BITS = 10;
    static final int MOST_COUNT = (1 << (Integer.SIZE - TAG_BITS)) - 1;
    public static final List<Move.Kind> KINDS = List.of(Move.Kind.values());
    public static final List<DType> TYPES = List.of(DType.BF16, DType.FP16, DType.FP32);

    public static final StructLayout AXIS = new StructLayout("shunt::reshard::Axis");
    public static final int AXIS_STRIDES = int64s(AXIS, "strides", Move.ARRAYS);
    public static final int AXIS_EXTENT = AXIS.int32("extent");

    public static final StructLayout MOVE = new StructLayout("shunt::reshard::Move");
    public static final int MOVE_BASES = int64s(MOVE, "bases", Move.ARRAYS);
    public static final int MOVE_ROW_STRIDES = int64s(MOVE, "rowStrides", 2);
    public static final int MOVE_COLUMN_STRIDES = int64s(MOVE, "columnStrides", 2);
    public static final int MOVE_BASELINE = MOVE.int64("baseline");
    public static final int MOVE_CHANGED = MOVE.int64("changed");
    public static final int MOVE_KIND = MOVE.int32("kind");
    public static final int MOVE_FIRST_AXIS = MOVE.int32("firstAxis");
    public static final int MOVE_AXES = MOVE.int32("axes");
    public static final int MOVE_WIDTH = MOVE.int32("width");
    public static final int MOVE_TYPE = MOVE.int32("type");
    public static final int MOVE_ROWS = MOVE.int32("rows");
    public static final int MOVE_COLUMNS = MOVE.int32("columns");
    static final int MOVE_LANE_GROUP = MOVE.int32("laneGroup");
    static final int MOVE_LANES_ACROSS = MOVE.int32("lanesAcross");
    public static final int MOVE_SCALE_BYTES = MOVE.int32("scaleBytes");
    public static final int MOVE_SCALE_COPIES = MOVE.int32("scaleCopies");
    public static final int MOVE_POWER_OF_TWO = MOVE.int32("powerOfTwo");
    public static final int MOVE_ELEMENTS = MOVE.int32("elements");
    public static final int MOVE_ELEMENT_BYTES = MOVE.int32("elementBytes");
    public static final int MOVE_PEER = MOVE.int32("peer");
    public static final int MOVE_COUNTER = MOVE.int32("counter");

    public static final StructLayout SEGMENT = new StructLayout("shunt::reshard::Segment");
    public static final int SEGMENT_WIRE = SEGMENT.int64("wire");
    public static final int SEGMENT_MOVE = SEGMENT.int32("move");
    public static final int SEGMENT_FIRST = SEGMENT.int32("first");
    public static final int SEGMENT_COUNT = SEGMENT.int32("count");
    static final int SEGMENT_TILE_UNITS = SEGMENT.int32("tileUnits");
    static final int SEGMENT_FIRST_TILE = SEGMENT.int32("firstTile");
    public static final int SEGMENT_RECORDS = SEGMENT.int32("records");
    public static final int SEGMENT_COUNTER = SEGMENT.int32("counter");

    public static final StructLayout WAIT = new StructLayout("shunt::reshard::Wait");
    public static final int WAIT_WORD = WAIT.int64("word");
    static final int WAIT_RELAYED = WAIT.int64("relayed");
    public static final int WAIT_PEER = WAIT.int32("peer");
    public static final int WAIT_COUNT = WAIT.int32("count");
    static final int WAIT_IS_INTERNODE = WAIT.int32("isInternode");

    public static final StructLayout POST = new StructLayout("shunt::reshard::Post");
    public static final int POST_WORD = POST.int64("word");
    public static final int POST_INTERNODE_WORD = POST.int64("internodeWord");
    public static final int POST_PUT_OFFSET = POST.int64("putOffset");
    public static final int POST_PUT_SOURCE = POST.int64("putSource");
    public static final int POST_PUT_BYTES = POST.int64("putBytes");
    public static final int POST_PEER = POST.int32("peer");
    public static final int POST_COUNT = POST.int32("count");
    public static final int POST_COUNTER = POST.int32("counter");

    public static final StructLayout STEP = new StructLayout("shunt::reshard::Step");
    public static final int STEP_FIRST_WAIT = STEP.int32("firstWait");
    public static final int STEP_FIRST_SEGMENT = STEP.int32("firstSegment");
    public static final int STEP_FIRST_POST = STEP.int32("firstPost");
    static final int STEP_TILES = STEP.int32("tiles");
    static final int STEP_ARRIVALS = STEP.int32("arrivals");
    static final int STEP_TICKETS = STEP.int32("tickets");

    public static final StructLayout ARGUMENTS = new StructLayout("shunt::reshard::Arguments")
            .pointsTo(AXIS)
            .pointsTo(MOVE)
            .pointsTo(SEGMENT)
            .pointsTo(WAIT)
            .pointsTo(POST)
            .pointsTo(STEP);
    public static final int GUARD = ARGUMENTS.struct("guard", WaitGuard.ARGUMENT);
    public static final int GIN = ARGUMENTS.struct("gin", Ring.ARGUMENT);
    public static final int EPOCHS = ARGUMENTS.int64("epochs");
    public static final int AXES = ARGUMENTS.int64("axes");
    public static final int MOVES = ARGUMENTS.int64("moves");
    public static final int SEGMENTS = ARGUMENTS.int64("segments");
    public static final int WAITS = ARGUMENTS.int64("waits");
    public static final int POSTS = ARGUMENTS.int64("posts");
    public static final int STEPS = ARGUMENTS.int64("steps");
    public static final int ROSTER = ARGUMENTS.int64("roster");
    public static final int COUNTERS = ARGUMENTS.int64("counters");
    public static final int WHOLE = ARGUMENTS.int64("whole");
    public static final int SIGNAL_REGION = ARGUMENTS.int32("signalRegion");
    public static final int BUCKET_REGION = ARGUMENTS.int32("bucketRegion");
    public static final int TAG = ARGUMENTS.int32("tag");
    public static final int FIRST_STEP = ARGUMENTS.int32("firstStep");
    public static final int END_STEP = ARGUMENTS.int32("endStep");

    private ProgramStructs() {}

    public static List<Fact> facts() {
        List<Fact> facts = new ArrayList<>(ARGUMENTS.facts());
        facts.addAll(Ring.FACTS);
        facts.add(new Fact("shunt::reshard::kWarpGroupThreads", WARP_GROUP_THREADS));
        facts.add(new Fact("shunt::reshard::kWarpGroups", WARP_GROUPS));
        facts.add(new Fact("shunt::reshard::kTagBits", TAG_BITS));
        facts.add(new Fact("sizeof(shunt::Roster)", WindowLayout.ROSTER_BYTES));
        facts.add(new Fact("shunt::reshard::kSpan", Tracked.SPAN));
        facts.add(new Fact("shunt::reshard::kChunkSpans", Tracked.CHUNK_SPANS));
        facts.add(new Fact("sizeof(shunt::reshard::Entry)", Tracked.ENTRY_BYTES));
        KINDS.forEach(kind -> facts.add(new Fact(cppNameOf(kind), KINDS.indexOf(kind))));
        TYPES.forEach(type -> facts.add(new Fact(cppNameOf(type), TYPES.indexOf(type))));
        return facts;
    }

    private static String cppNameOf(Enum<?> constant) {
        return "shunt::reshard::k" + constant.name().charAt(0)
                + constant.name().substring(1).toLowerCase(Locale.ROOT);
    }

    private static int int64s(StructLayout struct, String field, int length) {
        int first = struct.int64(field + "[0]");
        IntStream.range(1, length).forEach(index -> struct.int64(field + "[" + index + "]"));
        return first;
    }

    /** What a wait that timed out had seen and expected, in words. */
    public static String describeWait(long seen, long expected) {
        return describeSignal(seen) + ", expected " + describeSignal(expected);
    }

    private static String describeSignal(long value) {
        return "signal " + ((int) value >>> TAG_BITS) + " of run " + (value >>> Integer.SIZE);
    }
}
