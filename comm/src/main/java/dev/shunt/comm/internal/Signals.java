package dev.shunt.comm.internal;

import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;

/**
 * The epochs by which ranks order their operations on one lane. They only grow, which makes graph replay safe. The
 * device half is {@code comm/signals.cuh}; host kernels call the twins of its methods here.
 *
 * <pre>
 * window:    | epoch | counters of blocks | ... 128 bytes | from rank 0 | from rank 1 | ...
 * from rank: | note for even epochs | note for odd epochs | ready | rows | done | ... 64 bytes
 * note:      | operation | value |
 * </pre>
 */
public final class Signals implements AutoCloseable {
    private static final StructLayout NOTE = new StructLayout("shunt::Note", 16);
    private static final int OPERATION = NOTE.int64("operation");
    private static final int VALUE = NOTE.int64("value");

    private static final StructLayout PEER = new StructLayout("shunt::PeerSignals", 64);
    private static final int NOTES = PEER.array("notes", NOTE, 2);
    private static final int READY = PEER.int64("epochs[shunt::kReady]");
    private static final int ROWS = PEER.int64("epochs[shunt::kRows]");
    private static final int DONE = PEER.int64("epochs[shunt::kDone]");

    private static final StructLayout BOARD = new StructLayout("shunt::SignalBoard", 128);
    private static final int EPOCH = BOARD.int64("epoch");

    /** Signals, as a kernel's argument. */
    public static final StructLayout ARGUMENT =
            new StructLayout("shunt::Signals").pointsTo(BOARD).pointsTo(PEER);

    private static final int OWN = ARGUMENT.int64("own");
    private static final int BOARDS = ARGUMENT.int64("boards");
    private static final int RANK = ARGUMENT.int32("rank");
    private static final int RANKS = ARGUMENT.int32("ranks");

    private final Window window;
    private final Watch watch;
    private final int rank;
    private final int ranks;

    /** Part of a collective. */
    public Signals(Team team, Watch watch, String call) {
        this.watch = watch;
        rank = team.rank();
        ranks = team.size();
        window = team.windows().createZeroed(call, bytesFor(ranks));
    }

    public static long bytesFor(int ranks) {
        return Sizes.roundUp(BOARD.bytes() + (long) ranks * PEER.bytes(), Backend.ALIGNMENT);
    }

    /** What one ready signal sends to one peer. */
    public static int readyBytes() {
        return NOTE.bytes() + Long.BYTES;
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + OWN, window.address());
        arguments.putLong(offset + BOARDS, window.addressTable());
        arguments.putInt(offset + RANK, rank);
        arguments.putInt(offset + RANKS, ranks);
    }

    /** For host kernels: the epoch of the operation last sent. */
    public long epoch() {
        return HostMemory.getLong(window.address() + EPOCH);
    }

    /** For host kernels. */
    public void raiseReady(long epoch, int operation, long value) {
        HostMemory.putLong(window.address() + EPOCH, epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank) {
                long there = slot(peer, rank);
                HostMemory.putLong(noteIn(there, epoch) + OPERATION, operation);
                HostMemory.putLong(noteIn(there, epoch) + VALUE, value);
            }
        }
        raise(READY, epoch);
    }

    /** For host kernels: says that dispatch's lists and rows have followed its counts. */
    public void raiseRows(long epoch) {
        raise(ROWS, epoch);
    }

    /** For host kernels. False on failure. */
    public boolean awaitRows(long epoch, int operation, int peer) {
        return peer == rank || watch.await(slot(rank, peer) + ROWS, epoch, operation, peer);
    }

    /** For host kernels: waits for every peer. False on failure, and if one is in another operation. */
    public boolean awaitReady(long epoch, int operation) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer == rank) {
                continue;
            }
            if (!watch.await(slot(rank, peer) + READY, epoch, operation, peer)) {
                return false;
            }
            long theirs = HostMemory.getLong(noteIn(slot(rank, peer), epoch) + OPERATION);
            if (theirs != operation) {
                watch.fail(new Fault(Fault.Kind.OUT_OF_STEP, operation, peer, theirs, operation));
                return false;
            }
        }
        return true;
    }

    /** For host kernels: what a peer that is ready said. */
    public long noteFrom(int peer, long epoch) {
        return HostMemory.getLong(noteIn(slot(rank, peer), epoch) + VALUE);
    }

    /** For host kernels: says that this rank has stopped reading peers' memory, and if they read its own, waits. */
    public void exchangeDone(long epoch, int operation, boolean lentMemory) {
        raise(DONE, epoch);
        for (int peer = 0; lentMemory && peer < ranks; peer++) {
            if (peer != rank && !watch.await(slot(rank, peer) + DONE, epoch, operation, peer)) {
                return;
            }
        }
    }

    private void raise(int signal, long epoch) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank) {
                HostMemory.storeRelease(slot(peer, rank) + signal, epoch);
            }
        }
    }

    private long slot(int owner, int writer) {
        return window.addressOf(owner) + BOARD.bytes() + (long) writer * PEER.bytes();
    }

    private static long noteIn(long slot, long epoch) {
        return slot + NOTES + (epoch & 1) * NOTE.bytes();
    }

    @Override
    public void close() {
        window.close();
    }
}
