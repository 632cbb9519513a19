package dev.shunt.reshard.internal.program;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.Fault;
import dev.shunt.comm.internal.Watch;
import dev.shunt.comm.internal.far.Ring;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The host's twin of {@code reshard/run.cuh}. */
final class HostRun implements Consumer<ByteBuffer> {
    private static final int STEP_BYTES = Tables.STEP.bytes();
    private static final int WAIT_BYTES = Tables.WAIT.bytes();
    private static final int SEGMENT_BYTES = Tables.SEGMENT.bytes();
    private static final int POST_BYTES = Tables.POST.bytes();

    private final Watch watch;
    private final @Nullable Ring ring;
    private final HostSegment segment = new HostSegment();
    private final HostCopies copies = new HostCopies();
    private final HostCells cells = new HostCells();

    HostRun(Watch watch, @Nullable Ring ring) {
        this.watch = watch;
        this.ring = ring;
    }

    @Override
    public void accept(ByteBuffer arguments) {
        for (int index = arguments.getInt(Tables.FIRST_STEP); index < arguments.getInt(Tables.END_STEP); index++) {
            long step = arguments.getLong(Tables.STEPS) + (long) index * STEP_BYTES;
            watch.probe().working();
            if (watch.hasFailed() || !awaitAll(arguments, step)) {
                return;
            }
            for (long i = firstOf(step, Tables.STEP_FIRST_SEGMENT); i < endOf(step, Tables.STEP_FIRST_SEGMENT); i++) {
                segment.open(arguments, arguments.getLong(Tables.SEGMENTS) + i * SEGMENT_BYTES);
                if (segment.field(Tables.MOVE_ROWS) == 0) {
                    copies.run(segment);
                } else {
                    cells.run(segment);
                }
            }
            for (long i = firstOf(step, Tables.STEP_FIRST_POST); i < endOf(step, Tables.STEP_FIRST_POST); i++) {
                post(arguments, arguments.getLong(Tables.POSTS) + i * POST_BYTES);
            }
        }
    }

    private boolean awaitAll(ByteBuffer arguments, long step) {
        int tag = arguments.getInt(Tables.TAG);
        for (long i = firstOf(step, Tables.STEP_FIRST_WAIT); i < endOf(step, Tables.STEP_FIRST_WAIT); i++) {
            long wait = arguments.getLong(Tables.WAITS) + i * WAIT_BYTES;
            int peer = HostMemory.getInt(wait + Tables.WAIT_PEER);
            long word = HostMemory.getLong(wait + Tables.WAIT_WORD);
            long wanted = valueFor(arguments, peer, HostMemory.getInt(wait + Tables.WAIT_COUNT));
            if (!watch.await(word, wanted, tag, peer)) {
                return false;
            }
            // A peer that is in a later run has finished this one.
            long seen = HostMemory.loadAcquire(word);
            long theirs = seen & ((1 << Tables.TAG_BITS) - 1);
            if (seen >>> Integer.SIZE == wanted >>> Integer.SIZE && theirs != tag) {
                watch.fail(new Fault(Fault.Kind.OUT_OF_STEP, tag, peer, theirs, tag));
                return false;
            }
        }
        return true;
    }

    private void post(ByteBuffer arguments, long post) {
        int tag = arguments.getInt(Tables.TAG);
        int peer = HostMemory.getInt(post + Tables.POST_PEER);
        int count = HostMemory.getInt(post + Tables.POST_COUNT);
        long word = HostMemory.getLong(post + Tables.POST_WORD);
        long value = valueFor(arguments, peer, count) | tag;
        if (count == 0) {
            HostMemory.putLong(epochOf(arguments, peer), value >>> Integer.SIZE);
        } else if (word != 0) {
            HostMemory.storeRelease(word, value);
        } else {
            requireNonNull(ring)
                    .put(
                            tag,
                            peer,
                            arguments.getInt(Tables.BUCKET_REGION),
                            HostMemory.getLong(post + Tables.POST_PUT_OFFSET),
                            HostMemory.getLong(post + Tables.POST_PUT_SOURCE),
                            HostMemory.getLong(post + Tables.POST_PUT_BYTES));
            ring.signal(
                    tag,
                    peer,
                    arguments.getInt(Tables.SIGNAL_REGION),
                    HostMemory.getLong(post + Tables.POST_FAR_WORD),
                    value);
        }
    }

    private static long valueFor(ByteBuffer arguments, int peer, long count) {
        return ((HostMemory.getLong(epochOf(arguments, peer)) + 1) << Integer.SIZE) | (count << Tables.TAG_BITS);
    }

    private static long epochOf(ByteBuffer arguments, int peer) {
        return arguments.getLong(Tables.EPOCHS) + (long) peer * Long.BYTES;
    }

    private static int firstOf(long step, int field) {
        return HostMemory.getInt(step + field);
    }

    private static int endOf(long step, int field) {
        return firstOf(step + STEP_BYTES, field);
    }
}
