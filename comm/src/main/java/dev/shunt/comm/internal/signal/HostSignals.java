package dev.shunt.comm.internal.signal;

import static dev.shunt.comm.internal.signal.SignalLayout.EPOCH;
import static dev.shunt.comm.internal.signal.SignalLayout.OFFERS;
import static dev.shunt.comm.internal.signal.SignalLayout.OFFER_BYTES;
import static dev.shunt.comm.internal.signal.SignalLayout.OPERATION;
import static dev.shunt.comm.internal.signal.SignalLayout.PENDING;
import static dev.shunt.comm.internal.signal.SignalLayout.READY;
import static dev.shunt.comm.internal.signal.SignalLayout.VALUE;
import static dev.shunt.comm.internal.signal.SignalLayout.headerIn;
import static dev.shunt.comm.internal.signal.SignalLayout.offsetOfSlot;
import static dev.shunt.comm.internal.signal.SignalLayout.progress;
import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.device.internal.host.HostMemory;
import org.jspecify.annotations.Nullable;

/** What host kernels do with a lane's {@link Signals}, as {@code comm/signals.cuh} does on a GPU. */
public final class HostSignals {
    private static final WaitGuard.Look PUT =
            (header, epoch) -> (int) (HostMemory.loadAcquire(header) >>> Integer.SIZE) == SignalLayout.headerTag(epoch)
                    ? epoch
                    : epoch - 1;

    private final Signals lane;
    private final Window window;
    private final WaitGuard guard;
    private final @Nullable Region internodeWindow;
    private final long absentTable;
    private final int rank;
    private final int ranks;
    private final @Nullable OperationSkipping skipping;

    public HostSignals(Signals lane) {
        this(lane, false);
    }

    /** With masking, one that {@code skips} does its own waiting, and gives the operation up if that fails. */
    public HostSignals(Signals lane, boolean skips) {
        skipping = skips && lane.absentTable != 0 ? new OperationSkipping(lane) : null;
        this.lane = lane;
        window = lane.window;
        guard = lane.guard;
        internodeWindow = lane.internodeWindow;
        absentTable = lane.absentTable;
        rank = lane.rank;
        ranks = guard.ranks();
    }

    public boolean isInternode(int peer) {
        return lane.internode[peer];
    }

    /** An empty command for an internode peer, which {@link #putAndRaiseRounds} or {@link #putWithHeader} sends. */
    public Command commandTo(int peer) {
        return lane.ring().commandTo(peer);
    }

    public void putAndRaiseRounds(Command put, int signal, long epoch, int operation, int rounds) {
        guard.hook().raising(window.id(), signal, put.peer, progress(epoch, rounds));
        signalInternode(operation, put, signal, progress(epoch, rounds));
    }

    /** Here the signal is the header, with a tag in its upper half. */
    public void putWithHeader(Command put, long epoch, int operation) {
        long header = ((long) SignalLayout.headerTag(epoch) << Integer.SIZE) | Integer.toUnsignedLong(operation);
        guard.hook().announcing();
        signalInternode(operation, put, headerIn(0, epoch) + OPERATION, header);
    }

    public boolean hasPutCome(int peer, long epoch) {
        return PUT.at(headerAt(rank, peer, epoch), epoch) == epoch;
    }

    /** False on failure. With masking, the mask barrier has done the waiting. */
    public boolean awaitPut(int peer, long epoch, int operation) {
        return absentTable != 0 || guard.awaitArrival(PUT, headerAt(rank, peer, epoch), epoch, operation, peer);
    }

    /** Null unless it skips. */
    public @Nullable OperationSkipping skipping() {
        return skipping;
    }

    /** Whether a mask barrier has given up on the peer. */
    public boolean isAbsent(int peer) {
        return absentTable != 0 && HostMemory.getInt(absentTable + (long) peer * Integer.BYTES) != 0;
    }

    public void markAbsent(int peer) {
        HostMemory.putInt(absentTable + (long) peer * Integer.BYTES, 1);
    }

    public long peek(int signal, int peer) {
        return HostMemory.loadAcquire(slot(rank, peer) + signal);
    }

    /** The epoch of the operation last sent. */
    public long epoch() {
        return HostMemory.getLong(window.address() + EPOCH);
    }

    public void advanceEpoch(long epoch) {
        HostMemory.putLong(window.address() + EPOCH, epoch);
    }

    /** Fails a call that comes between a send and its complete, and a complete of another send. */
    public void pairHalves(int operation, boolean sends, long splitTag) {
        long pending = HostMemory.getLong(window.address() + PENDING);
        if (sends ? pending != 0 : splitTag != 0 && pending != splitTag) {
            guard.fail(new Fault(Fault.Kind.UNPAIRED, operation, sends ? 1 : 0, 0, 0));
        } else if (splitTag != 0) {
            HostMemory.putLong(window.address() + PENDING, sends ? splitTag : 0);
        }
    }

    public void raiseReady(long epoch, int operation, long value) {
        advanceEpoch(epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (isAbsent(peer)) {
                continue;
            }
            if (isInternode(peer)) {
                signalInternode(operation, commandTo(peer), headerIn(0, epoch) + OPERATION, operation);
            } else if (peer != rank) {
                HostMemory.putLong(headerAt(peer, rank, epoch) + OPERATION, operation);
                HostMemory.putLong(headerAt(peer, rank, epoch) + VALUE, value);
            }
        }
        raise(READY, epoch, operation);
    }

    /** The address of the two words that {@code writer} sends as its header to {@code owner}. */
    public long headerAt(int owner, int writer, long epoch) {
        return headerIn(slot(owner, writer), epoch);
    }

    /** Waits for every peer. False on failure, and if one is in another operation. */
    public boolean awaitReady(long epoch, int operation) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank
                    && !isAbsent(peer)
                    && !(await(READY, epoch, operation, peer) && checkInStep(epoch, operation, peer))) {
                return false;
            }
        }
        return true;
    }

    /** Fails if a peer that is ready is in another operation. */
    public boolean checkInStep(long epoch, int operation, int peer) {
        long theirs = HostMemory.getLong(headerIn(slot(rank, peer), epoch) + OPERATION);
        if (theirs != operation) {
            guard.fail(new Fault(Fault.Kind.OUT_OF_STEP, operation, peer, theirs, operation));
        }
        return theirs == operation;
    }

    /** What a peer that is ready said. */
    public long headerFrom(int peer, long epoch) {
        return HostMemory.getLong(headerIn(slot(rank, peer), epoch) + VALUE);
    }

    /** Before they are ready: the window offset of a second tensor that intranode peers may touch. */
    public void offer(long epoch, long windowOffset) {
        for (int peer = 0; peer < ranks; peer++) {
            if (!isInternode(peer) && !isAbsent(peer)) {
                HostMemory.putLong(slot(peer, rank) + OFFERS + (epoch & 1) * OFFER_BYTES, windowOffset);
            }
        }
    }

    /** What an intranode rank that is ready offered. */
    public long offerFrom(int peer, long epoch) {
        return HostMemory.getLong(slot(rank, peer) + OFFERS + (epoch & 1) * OFFER_BYTES);
    }

    public void raiseRounds(int signal, long epoch, int operation, int peer, int rounds) {
        if (!isAbsent(peer)) {
            raiseTo(signal, operation, peer, progress(epoch, rounds));
        }
    }

    public void raiseTo(int signal, int operation, int peer, long value) {
        guard.hook().raising(window.id(), signal, peer, value);
        if (isInternode(peer)) {
            signalInternode(operation, commandTo(peer), signal, value);
        } else {
            HostMemory.storeRelease(slot(peer, rank) + signal, value);
        }
    }

    /** False on failure. */
    public boolean awaitRounds(int signal, long epoch, int operation, int peer, int rounds) {
        return rounds <= 0 || await(signal, progress(epoch, rounds), operation, peer);
    }

    private void raise(int signal, long epoch, int operation) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank && !isAbsent(peer)) {
                raiseTo(signal, operation, peer, epoch);
            }
        }
    }

    /** False on failure. With masking and low latency, the mask barrier has done the waiting. */
    public boolean await(int signal, long value, int operation, int peer) {
        if (absentTable != 0) {
            return skipping == null || isAbsent(peer) || skipping.await(slot(rank, peer), signal, value, peer);
        }
        guard.hook().awaiting(window.id(), signal, peer, value, slot(rank, peer) + signal);
        return guard.await(slot(rank, peer) + signal, value, operation, peer);
    }

    private void signalInternode(int operation, Command after, long offsetInSlot, long value) {
        lane.ring()
                .send(
                        operation,
                        after.signal(requireNonNull(internodeWindow).id(), offsetOfSlot(rank) + offsetInSlot, value));
    }

    private long slot(int owner, int writer) {
        return (isInternode(writer) ? requireNonNull(internodeWindow).address() : window.addressOf(owner))
                + offsetOfSlot(writer);
    }
}
