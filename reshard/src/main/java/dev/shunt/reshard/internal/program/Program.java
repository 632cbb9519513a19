package dev.shunt.reshard.internal.program;

import dev.shunt.comm.internal.net.ExchangeBuffers;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** One rank's part of a plan: steps that each wait, move and post, in as few launches as its network allows. */
public final class Program {
    private static final int ACCESSES_IN_FLIGHT = 4;
    private static final int MOST_CHUNKS_PER_TILE = 4;
    private static final int LEAST_TILES_PER_WARP_GROUP = 8;

    private final int chunkBytes;
    private final StructArray axes = new StructArray(ProgramStructs.AXIS);
    private final StructArray moves = new StructArray(ProgramStructs.MOVE);
    private final StructArray segments = new StructArray(ProgramStructs.SEGMENT);
    private final StructArray waits = new StructArray(ProgramStructs.WAIT);
    private final StructArray posts = new StructArray(ProgramStructs.POST);
    private final StructArray steps = new StructArray(ProgramStructs.STEP);
    private final IdentityHashMap<Move, Integer> indexOfMove = new IdentityHashMap<>();
    private final List<Launch> launches = new ArrayList<>();
    private int cellTypes;

    private long allTiles;
    private boolean tracks;
    private int counters;

    // Of the step in the making.
    private int firstWait;
    private int firstSegment;
    private int firstPost;
    private long tiles;

    /** Some steps, and then perhaps an exchange. */
    public record Launch(
            int firstStep, int endStep, @Nullable ExchangeBuffers buffers) {}

    /** Between offsets in the internode buckets of the peer and of this rank. A counter's bytes are added. */
    record Put(long offset, long source, long bytes, int counter) {}

    /** The first counters are the moves' own. */
    Program(int chunkBytes, int counters) {
        this.chunkBytes = chunkBytes;
        this.counters = counters;
    }

    int newCounter() {
        return counters++;
    }

    void await(int peer, int count, long word, boolean internode) {
        waits.add()
                .putLong(ProgramStructs.WAIT_WORD, word)
                .putInt(ProgramStructs.WAIT_PEER, peer)
                .putLong(ProgramStructs.WAIT_RELAYED, 0)
                .putInt(ProgramStructs.WAIT_COUNT, count)
                .putInt(ProgramStructs.WAIT_IS_INTERNODE, internode ? 1 : 0);
    }

    void move(Move move, long first, long count, long wire) {
        move(move, first, count, wire, 0, 0);
    }

    /** For changes, whose records start this far from {@code wire}, and take the bytes in {@code counter}. */
    void move(Move move, long first, long count, long wire, long records, int counter) {
        int tileUnits = (int) Sizes.roundUp(
                Math.max(1, chunkBytes / move.unitBytes()), move.kind().isTracked() ? Tracked.CHUNK_SPANS : 1);
        segments.add()
                .putInt(ProgramStructs.SEGMENT_RECORDS, Math.toIntExact(records))
                .putInt(ProgramStructs.SEGMENT_COUNTER, counter)
                .putLong(ProgramStructs.SEGMENT_WIRE, wire)
                .putInt(ProgramStructs.SEGMENT_MOVE, indexOfMove.computeIfAbsent(move, this::add))
                .putInt(ProgramStructs.SEGMENT_FIRST, Math.toIntExact(first))
                .putInt(ProgramStructs.SEGMENT_COUNT, Math.toIntExact(count))
                .putInt(ProgramStructs.SEGMENT_TILE_UNITS, tileUnits)
                .putInt(ProgramStructs.SEGMENT_FIRST_TILE, Math.toIntExact(tiles));
        tiles += Sizes.ceilDiv(count, tileUnits);
    }

    /** {@code word} is 0 if the peer is internode. */
    void post(int peer, int count, long word, long internodeWord, Put put) {
        if (count > ProgramStructs.MOST_COUNT) {
            throw new IllegalArgumentException("a plan has at most " + ProgramStructs.MOST_COUNT
                    + " rounds, but this one has more; use larger buckets");
        }
        posts.add()
                .putLong(ProgramStructs.POST_WORD, word)
                .putLong(ProgramStructs.POST_INTERNODE_WORD, internodeWord)
                .putLong(ProgramStructs.POST_PUT_OFFSET, put.offset)
                .putLong(ProgramStructs.POST_PUT_SOURCE, put.source)
                .putLong(ProgramStructs.POST_PUT_BYTES, put.bytes)
                .putInt(ProgramStructs.POST_COUNTER, put.counter)
                .putInt(ProgramStructs.POST_PEER, peer)
                .putInt(ProgramStructs.POST_COUNT, count);
    }

    /** Only in the last step, whose other posts must be of this kind. */
    void endEpoch(int peer) {
        posts.add().putInt(ProgramStructs.POST_PEER, peer);
    }

    void endStep() {
        if (firstWait < waits.rows() || firstSegment < segments.rows() || firstPost < posts.rows()) {
            addStep();
        }
    }

    /** Follows the steps so far, if there is anything to exchange. */
    void exchange(ExchangeBuffers buffers) {
        if (!buffers.sends().isEmpty() || !buffers.receives().isEmpty()) {
            endLaunch(buffers);
        }
    }

    void finish() {
        endStep();
        if (stepsLaunched() < steps.rows()) {
            endLaunch(null);
        }
        addStep(); // where the last one's lists end
    }

    /**
     * Makes a tile several chunks, in steps so long that a grid of this size still shares them out evenly. Finding a
     * tile takes about a microsecond, in which its warp group moves nothing.
     */
    public void widenTilesFor(int blocks) {
        int leastTiles = blocks * ProgramStructs.WARP_GROUPS * LEAST_TILES_PER_WARP_GROUP;
        for (int step = 0; step + 1 < steps.rows(); step++) {
            int chunks = steps.row(step).getInt(ProgramStructs.STEP_TILES) / leastTiles;
            if (chunks > 1) {
                widenTiles(step, Math.min(chunks, MOST_CHUNKS_PER_TILE));
            }
        }
    }

    /** A bit for each type that its cells have. */
    public int cellTypes() {
        return cellTypes;
    }

    /** Whether it has moves of changes. */
    public boolean tracks() {
        return tracks;
    }

    public int counters() {
        return counters;
    }

    public List<Launch> launches() {
        return launches;
    }

    /** How many pieces of work its warp groups take in a run. */
    public long tiles() {
        return allTiles;
    }

    public long bytes() {
        return inOrder().stream()
                .mapToLong(table -> Sizes.roundUp(table.bytes(), Move.GRAIN))
                .sum();
    }

    /** Writes the tables from an address, and says in a kernel's arguments where they are. */
    public void upload(Backend device, long address, ByteBuffer arguments) {
        List<Integer> fields = List.of(
                ProgramStructs.AXES,
                ProgramStructs.MOVES,
                ProgramStructs.SEGMENTS,
                ProgramStructs.WAITS,
                ProgramStructs.POSTS,
                ProgramStructs.STEPS);
        ByteBuffer all = ByteBuffer.allocate(Math.toIntExact(bytes()));
        for (int index = 0, offset = 0; index < fields.size(); index++) {
            StructArray table = inOrder().get(index);
            all.put(offset, table.contents(), 0, table.bytes());
            arguments.putLong(fields.get(index), address + offset);
            offset += (int) Sizes.roundUp(table.bytes(), Move.GRAIN);
        }
        device.write(address, all);
    }

    private void widenTiles(int step, int factor) {
        int end = steps.row(step + 1).getInt(ProgramStructs.STEP_FIRST_SEGMENT);
        int widened = 0;
        for (int index = steps.row(step).getInt(ProgramStructs.STEP_FIRST_SEGMENT); index < end; index++) {
            ByteBuffer segment = segments.row(index);
            int tileUnits = segment.getInt(ProgramStructs.SEGMENT_TILE_UNITS) * factor;
            segment.putInt(ProgramStructs.SEGMENT_TILE_UNITS, tileUnits)
                    .putInt(ProgramStructs.SEGMENT_FIRST_TILE, widened);
            widened += (int) Sizes.ceilDiv(segment.getInt(ProgramStructs.SEGMENT_COUNT), tileUnits);
        }
        allTiles += widened - steps.row(step).getInt(ProgramStructs.STEP_TILES);
        steps.row(step).putInt(ProgramStructs.STEP_TILES, widened);
    }

    private List<StructArray> inOrder() {
        return List.of(axes, moves, segments, waits, posts, steps);
    }

    private int stepsLaunched() {
        return launches.isEmpty() ? 0 : launches.get(launches.size() - 1).endStep;
    }

    private void endLaunch(@Nullable ExchangeBuffers buffers) {
        launches.add(new Launch(stepsLaunched(), steps.rows(), buffers));
    }

    private void addStep() {
        steps.add()
                .putInt(ProgramStructs.STEP_FIRST_WAIT, firstWait)
                .putInt(ProgramStructs.STEP_FIRST_SEGMENT, firstSegment)
                .putInt(ProgramStructs.STEP_FIRST_POST, firstPost)
                .putInt(ProgramStructs.STEP_TILES, Math.toIntExact(tiles))
                .putInt(ProgramStructs.STEP_ARRIVALS, 0)
                .putInt(ProgramStructs.STEP_TICKETS, 0);
        firstWait = waits.rows();
        firstSegment = segments.rows();
        firstPost = posts.rows();
        allTiles += tiles;
        tiles = 0;
    }

    private int add(Move move) {
        int type = Math.max(0, ProgramStructs.TYPES.indexOf(move.type()));
        cellTypes |= move.hasCells() ? 1 << type : 0;
        ByteBuffer row = moves.add()
                .putInt(ProgramStructs.MOVE_KIND, ProgramStructs.KINDS.indexOf(move.kind()))
                .putInt(ProgramStructs.MOVE_FIRST_AXIS, axes.rows())
                .putInt(ProgramStructs.MOVE_AXES, move.axes().size())
                .putInt(ProgramStructs.MOVE_WIDTH, move.width())
                .putInt(ProgramStructs.MOVE_TYPE, type)
                .putInt(ProgramStructs.MOVE_ROWS, move.cell().rows())
                .putInt(ProgramStructs.MOVE_COLUMNS, move.cell().columns())
                .putInt(ProgramStructs.MOVE_LANE_GROUP, laneGroupOf(move))
                .putInt(
                        ProgramStructs.MOVE_LANES_ACROSS,
                        Math.min(
                                laneGroupOf(move),
                                Integer.highestOneBit(Math.max(1, move.cell().columns() / move.width()))))
                .putInt(ProgramStructs.MOVE_SCALE_BYTES, move.cell().scaleBytes())
                .putInt(ProgramStructs.MOVE_SCALE_COPIES, move.cell().scaleCopies())
                .putInt(ProgramStructs.MOVE_POWER_OF_TWO, move.cell().powerOfTwo() ? 1 : 0);
        if (move.kind().isTracked()) {
            tracks = true;
            row.putLong(ProgramStructs.MOVE_BASELINE, move.tracked().baseline())
                    .putLong(ProgramStructs.MOVE_CHANGED, move.tracked().changed())
                    .putInt(ProgramStructs.MOVE_ELEMENTS, Math.toIntExact(move.elements()))
                    .putInt(ProgramStructs.MOVE_ELEMENT_BYTES, move.type().bytes())
                    .putInt(ProgramStructs.MOVE_PEER, move.tracked().peer())
                    .putInt(ProgramStructs.MOVE_COUNTER, move.tracked().counter());
        }
        put(row, ProgramStructs.MOVE_BASES, move.bases());
        put(row, ProgramStructs.MOVE_ROW_STRIDES, move.cell().rowStrides());
        put(row, ProgramStructs.MOVE_COLUMN_STRIDES, move.cell().columnStrides());
        for (int index = move.axes().size() - 1; index >= 0; index--) {
            Move.Axis axis = move.axes().get(index);
            put(
                    axes.add().putInt(ProgramStructs.AXIS_EXTENT, Math.toIntExact(axis.extent())),
                    ProgramStructs.AXIS_STRIDES,
                    axis.strides());
        }
        return moves.rows() - 1;
    }

    /** Narrow cells get a thread each, since then neighbours read neighbouring columns. Two fill a sector. */
    private static int laneGroupOf(Move move) {
        if (move.cell().columns() <= move.width()) {
            return 1;
        }
        int accesses = move.cell().elements() / move.width();
        return Math.min(
                ProgramStructs.WARP_GROUP_THREADS, Integer.highestOneBit(Math.max(2, accesses / ACCESSES_IN_FLIGHT)));
    }

    private static void put(ByteBuffer row, int offset, long[] values) {
        IntStream.range(0, values.length).forEach(index -> row.putLong(offset + index * Long.BYTES, values[index]));
    }
}
