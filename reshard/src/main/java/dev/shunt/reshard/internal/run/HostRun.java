package dev.shunt.reshard.internal.run;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.reshard.internal.program.ProgramStructs;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The host kernel of {@code reshard/run.cuh}. */
final class HostRun implements Consumer<ByteBuffer> {
    private static final int STEP_BYTES = ProgramStructs.STEP.bytes();
    private static final int WAIT_BYTES = ProgramStructs.WAIT.bytes();
    private static final int SEGMENT_BYTES = ProgramStructs.SEGMENT.bytes();
    private static final int POST_BYTES = ProgramStructs.POST.bytes();

    private final WaitGuard guard;
    private final @Nullable Ring ring;
    private final HostSegment segment = new HostSegment();
    private final HostCopies copies = new HostCopies();
    private final HostCells cells = new HostCells();
    private final HostChanges changes = new HostChanges();

    HostRun(WaitGuard guard, @Nullable Ring ring) {
        this.guard = guard;
        this.ring = ring;
    }

    @Override
    public void accept(ByteBuffer arguments) {
        for (int index = arguments.getInt(ProgramStructs.FIRST_STEP);
                index < arguments.getInt(ProgramStructs.END_STEP);
                index++) {
            long step = arguments.getLong(ProgramStructs.STEPS) + (long) index * STEP_BYTES;
            guard.hook().working();
            if (guard.hasFailed() || !awaitAll(arguments, step)) {
                return;
            }
            for (long i = firstOf(step, ProgramStructs.STEP_FIRST_SEGMENT);
                    i < endOf(step, ProgramStructs.STEP_FIRST_SEGMENT);
                    i++) {
                segment.open(arguments, arguments.getLong(ProgramStructs.SEGMENTS) + i * SEGMENT_BYTES);
                if (segment.kind.isTracked()) {
                    changes.run(segment, arguments);
                } else if (segment.field(ProgramStructs.MOVE_ROWS) == 0) {
                    copies.run(segment);
                } else {
                    cells.run(segment);
                }
            }
            for (long i = firstOf(step, ProgramStructs.STEP_FIRST_POST);
                    i < endOf(step, ProgramStructs.STEP_FIRST_POST);
                    i++) {
                post(arguments, arguments.getLong(ProgramStructs.POSTS) + i * POST_BYTES);
            }
        }
    }

    private boolean awaitAll(ByteBuffer arguments, long step) {
        int tag = arguments.getInt(ProgramStructs.TAG);
        for (long i = firstOf(step, ProgramStructs.STEP_FIRST_WAIT);
                i < endOf(step, ProgramStructs.STEP_FIRST_WAIT);
                i++) {
            long wait = arguments.getLong(ProgramStructs.WAITS) + i * WAIT_BYTES;
            int peer = HostMemory.getInt(wait + ProgramStructs.WAIT_PEER);
            long word = HostMemory.getLong(wait + ProgramStructs.WAIT_WORD);
            long wanted = valueFor(arguments, peer, HostMemory.getInt(wait + ProgramStructs.WAIT_COUNT));
            if (!guard.await(word, wanted, tag, peer)) {
                return false;
            }
            // A peer that is in a later run has finished this one.
            long seen = HostMemory.loadAcquire(word);
            long theirs = seen & ((1 << ProgramStructs.TAG_BITS) - 1);
            if (seen >>> Integer.SIZE == wanted >>> Integer.SIZE && theirs != tag) {
                guard.fail(new Fault(Fault.Kind.OUT_OF_STEP, tag, peer, theirs, tag));
                return false;
            }
        }
        return true;
    }

    private void post(ByteBuffer arguments, long post) {
        int tag = arguments.getInt(ProgramStructs.TAG);
        int peer = HostMemory.getInt(post + ProgramStructs.POST_PEER);
        int count = HostMemory.getInt(post + ProgramStructs.POST_COUNT);
        long word = HostMemory.getLong(post + ProgramStructs.POST_WORD);
        long value = valueFor(arguments, peer, count) | tag;
        if (count == 0) {
            HostMemory.putLong(epochOf(arguments, peer), value >>> Integer.SIZE);
        } else if (word != 0) {
            HostMemory.storeRelease(word, value);
        } else {
            long counter = HostMemory.getInt(post + ProgramStructs.POST_COUNTER);
            long recordBytes = counter == 0
                    ? 0
                    : HostMemory.getLong(arguments.getLong(ProgramStructs.COUNTERS) + counter * Long.BYTES);
            Command command = requireNonNull(ring)
                    .commandTo(peer)
                    .put(
                            arguments.getInt(ProgramStructs.BUCKET_REGION),
                            HostMemory.getLong(post + ProgramStructs.POST_PUT_OFFSET),
                            HostMemory.getLong(post + ProgramStructs.POST_PUT_SOURCE),
                            HostMemory.getLong(post + ProgramStructs.POST_PUT_BYTES) + recordBytes);
            command.signal(
                    arguments.getInt(ProgramStructs.SIGNAL_REGION),
                    HostMemory.getLong(post + ProgramStructs.POST_INTERNODE_WORD),
                    value);
            ring.send(tag, command);
        }
    }

    private static long valueFor(ByteBuffer arguments, int peer, long count) {
        return ((HostMemory.getLong(epochOf(arguments, peer)) + 1) << Integer.SIZE)
                | (count << ProgramStructs.TAG_BITS);
    }

    private static long epochOf(ByteBuffer arguments, int peer) {
        return arguments.getLong(ProgramStructs.EPOCHS) + (long) peer * Long.BYTES;
    }

    private static int firstOf(long step, int field) {
        return HostMemory.getInt(step + field);
    }

    private static int endOf(long step, int field) {
        return firstOf(step + STEP_BYTES, field);
    }
}
