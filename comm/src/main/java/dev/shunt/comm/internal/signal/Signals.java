package dev.shunt.comm.internal.signal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.SchedulingHook;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.nccl.NcclNetwork;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.ProxyNetwork;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The epochs by which ranks order their operations on one lane. They only grow, which makes graph replay safe. The
 * device half is {@code comm/signals.cuh}; host kernels call the twins of its methods here.
 *
 * <pre>
 * window:    | epoch | pending send | counters of blocks | ... 128 bytes | from rank 0 | from rank 1 | ...
 * from rank: | note for even epochs | note for odd epochs | two offers | ready | rows | done |
 *            | filled | drained | ... 128 bytes
 * note:      | operation | value |
 * </pre>
 */
public final class Signals implements AutoCloseable {
    private static final StructLayout NOTE = new StructLayout("shunt::Note", 16);
    private static final int OPERATION = NOTE.int64("operation");
    private static final int VALUE = NOTE.int64("value");

    private static final StructLayout PEER = new StructLayout("shunt::PeerSignals", 64);
    private static final int NOTES = PEER.array("notes", NOTE, 2);
    private static final int OFFERS = PEER.int64("offers[0]");
    private static final int OFFER_BYTES = PEER.int64("offers[1]") - OFFERS;
    public static final int READY = PEER.int64("epochs[shunt::kReady]");
    public static final int ROWS = PEER.int64("epochs[shunt::kRows]");
    public static final int DONE = PEER.int64("epochs[shunt::kDone]");

    /** The signal that counts the rounds whose rows a rank has made ready for a peer. */
    public static final int FILLED = PEER.int64("epochs[shunt::kFilled]");

    /** The signal that counts the rounds whose rows it has stopped reading. */
    public static final int DRAINED = PEER.int64("epochs[shunt::kDrained]");

    // The value of those two is this mark, the epoch, and then the count.
    private static final long ROUNDS_MARK = 1L << 62;
    private static final int ROUND_BITS = 12;

    public static final List<Fact> FACTS =
            List.of(new Fact("shunt::kRoundsMark", ROUNDS_MARK), new Fact("shunt::kRoundBits", ROUND_BITS));

    private static final StructLayout BOARD = new StructLayout("shunt::SignalBoard", 128);
    private static final int EPOCH = BOARD.int64("epoch");
    private static final int PENDING = BOARD.int64("pending");

    /** What one ready signal sends to a near peer, and to a far one, which gets only half of the note. */
    public static final int NEAR_READY_BYTES = NOTE.bytes() + Long.BYTES;

    public static final int FAR_READY_BYTES = NEAR_READY_BYTES - Long.BYTES;

    /** Signals, as a kernel's argument. */
    public static final StructLayout ARGUMENT =
            new StructLayout("shunt::SignalArguments").pointsTo(BOARD).pointsTo(PEER);

    private static final int OWN = ARGUMENT.int64("own");
    private static final int BOARDS = ARGUMENT.int64("boards");
    private static final int RANK = ARGUMENT.int32("rank");
    private static final int RANKS = ARGUMENT.int32("ranks");
    private static final int IS_FAR = ARGUMENT.int64("isFar");
    private static final int FAR_BOARD = ARGUMENT.int64("farBoard");
    private static final int GIN = ARGUMENT.struct("gin", Ring.ARGUMENT);
    private static final int ABSENT = ARGUMENT.int64("absent");
    private static final int FAR_REGION = ARGUMENT.int32("farRegion");

    private final Window window;
    private final WaitGuard watch;
    private final Backend backend;
    private final int rank;
    private final int ranks;
    private final boolean[] far;
    private final Cleanup cleanup;
    private long farTable;
    private long absentTable;
    private @Nullable ProxyNetwork proxied;
    private @Nullable Region farBoard;
    private @Nullable Ring ring;
    private @Nullable TaggedExchange exchange;

    /** Part of a collective. */
    public Signals(CommunicatorImpl team, WaitGuard watch, String call) {
        this.watch = watch;
        backend = team.device();
        rank = team.rank();
        ranks = team.size();
        far = new boolean[ranks];
        try (Cleanup owned = new Cleanup()) {
            window = owned.add(team.windows().createZeroed(call, bytesFor(ranks)), Window::close);
            if (watch.masks()) {
                absentTable = team.collectives().together(call, () -> {
                    long table = owned.add(backend.allocateBytes((long) ranks * Integer.BYTES), Allocation::release)
                            .address();
                    backend.fill(table, (long) ranks * Integer.BYTES, (byte) 0);
                    return table;
                });
            }
            if (team.topology().anyFar()) {
                reachFarPeers(team, call, owned);
            }
            cleanup = owned.transfer();
        }
    }

    private void reachFarPeers(CommunicatorImpl team, String call, Cleanup owned) {
        ByteBuffer flags = ByteBuffer.allocate(ranks);
        for (int peer : team.topology().farPeers()) {
            far[peer] = true;
            flags.put(peer, (byte) 1);
        }
        farTable = team.collectives().together(call, () -> {
            long table = owned.add(team.device().allocateBytes(ranks), Allocation::release)
                    .address();
            team.device().write(table, flags);
            return table;
        });
        Network network = team.network(call);
        if (network instanceof ProxyNetwork oneSided) {
            proxied = oneSided;
            farBoard = oneSided.newRegion(call, bytesFor(ranks), owned);
            ring = team.collectives().together(call, () -> oneSided.newRing(team.device(), watch, owned));
        } else {
            Exchange plain = ((NcclNetwork) network).newExchange(call, watch, owned);
            exchange = team.collectives()
                    .together(call, () -> new TaggedExchange(plain, backend, watch, window.address() + EPOCH, owned));
        }
    }

    public boolean isFar(int peer) {
        return far[peer];
    }

    /** The lane's way to far peers, where that is two-sided; then no signal goes to them. */
    public @Nullable TaggedExchange exchange() {
        return exchange;
    }

    /** For host kernels: the lane's way to far peers. */
    public Ring ring() {
        return requireNonNull(ring);
    }

    /** Which signal a {@link SchedulingHook}'s channel is. */
    public static int signalOf(int channel) {
        return channel % PEER.bytes();
    }

    public static long bytesFor(int ranks) {
        return Sizes.roundUp(BOARD.bytes() + (long) ranks * PEER.bytes(), Backend.ALIGNMENT);
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + OWN, window.address());
        arguments.putLong(offset + BOARDS, window.addressTable());
        arguments.putInt(offset + RANK, rank);
        arguments.putInt(offset + RANKS, ranks);
        arguments.putLong(offset + IS_FAR, farTable);
        arguments.putLong(offset + ABSENT, absentTable);
        if (farBoard != null) {
            arguments.putLong(offset + FAR_BOARD, farBoard.address());
            arguments.putInt(offset + FAR_REGION, farBoard.id());
            ring().writeArgument(arguments, offset + GIN);
        }
    }

    /** With masking, while no rank's kernels run: goes on from a higher epoch, with every peer present. */
    public void restartAt(long epoch) {
        if (proxied != null) {
            proxied.restart(ring(), backend);
        }
        backend.fill(absentTable, (long) ranks * Integer.BYTES, (byte) 0);
        // A kernel that failed may have counted only some of its blocks.
        backend.write(
                window.address(),
                ByteBuffer.allocate(BOARD.bytes())
                        .order(ByteOrder.LITTLE_ENDIAN)
                        .putLong(EPOCH, epoch));
    }

    /** For host kernels: whether a mask barrier has given up on the peer. */
    public boolean isAbsent(int peer) {
        return absentTable != 0 && HostMemory.getInt(absentTable + (long) peer * Integer.BYTES) != 0;
    }

    /** For host kernels. */
    public void markAbsent(int peer) {
        HostMemory.putInt(absentTable + (long) peer * Integer.BYTES, 1);
    }

    /** For host kernels. */
    public long peek(int signal, int peer) {
        return HostMemory.loadAcquire(slot(rank, peer) + signal);
    }

    /** For host kernels: the epoch of the operation last sent. */
    public long epoch() {
        return HostMemory.getLong(window.address() + EPOCH);
    }

    /** For host kernels. */
    public void advanceEpoch(long epoch) {
        HostMemory.putLong(window.address() + EPOCH, epoch);
    }

    /** For host kernels: fails a call that comes between a send and its complete, and a complete of another send. */
    public void pairHalves(int operation, boolean sends, long splitTag) {
        long pending = HostMemory.getLong(window.address() + PENDING);
        if (sends ? pending != 0 : splitTag != 0 && pending != splitTag) {
            watch.fail(new Fault(Fault.Kind.UNPAIRED, operation, sends ? 1 : 0, 0, 0));
        } else if (splitTag != 0) {
            HostMemory.putLong(window.address() + PENDING, sends ? splitTag : 0);
        }
    }

    /** For host kernels. */
    public void raiseReady(long epoch, int operation, long value) {
        advanceEpoch(epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (far[peer]) {
                sendFarNote(epoch, operation, peer);
            } else if (peer != rank) {
                HostMemory.putLong(noteAt(peer, rank, epoch) + OPERATION, operation);
                HostMemory.putLong(noteAt(peer, rank, epoch) + VALUE, value);
            }
        }
        raise(READY, epoch, operation);
    }

    /** For host kernels: a far peer gets only the operation. */
    public void sendFarNote(long epoch, int operation, int peer) {
        signalFar(operation, peer, noteIn(0, epoch) + OPERATION, operation);
    }

    /** For host kernels: the address of the two words that {@code writer} notes for {@code owner}. */
    public long noteAt(int owner, int writer, long epoch) {
        return noteIn(slot(owner, writer), epoch);
    }

    /** For host kernels: waits for every peer. False on failure, and if one is in another operation. */
    public boolean awaitReady(long epoch, int operation) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank && !(await(READY, epoch, operation, peer) && checkInStep(epoch, operation, peer))) {
                return false;
            }
        }
        return true;
    }

    /** For host kernels: fails if a peer that is ready is in another operation. */
    public boolean checkInStep(long epoch, int operation, int peer) {
        long theirs = HostMemory.getLong(noteIn(slot(rank, peer), epoch) + OPERATION);
        if (theirs != operation) {
            watch.fail(new Fault(Fault.Kind.OUT_OF_STEP, operation, peer, theirs, operation));
        }
        return theirs == operation;
    }

    /** For host kernels: what a peer that is ready said. */
    public long noteFrom(int peer, long epoch) {
        return HostMemory.getLong(noteIn(slot(rank, peer), epoch) + VALUE);
    }

    /** For host kernels, before they are ready: the place of a second tensor that near peers may touch. */
    public void offer(long epoch, long place) {
        for (int peer = 0; peer < ranks; peer++) {
            if (!far[peer] && !isAbsent(peer)) {
                HostMemory.putLong(slot(peer, rank) + OFFERS + (epoch & 1) * OFFER_BYTES, place);
            }
        }
    }

    /** For host kernels: what a near rank that is ready offered. */
    public long offerFrom(int peer, long epoch) {
        return HostMemory.getLong(slot(rank, peer) + OFFERS + (epoch & 1) * OFFER_BYTES);
    }

    /** For host kernels. */
    public void raiseRounds(int signal, long epoch, int operation, int peer, int rounds) {
        raiseTo(signal, operation, peer, progress(epoch, rounds));
    }

    /** For host kernels. */
    public void raiseTo(int signal, int operation, int peer, long value) {
        watch.probe().raising(channelOf(signal), peer, value);
        if (far[peer]) {
            signalFar(operation, peer, signal, value);
        } else {
            HostMemory.storeRelease(slot(peer, rank) + signal, value);
        }
    }

    /** For host kernels. False on failure. */
    public boolean awaitRounds(int signal, long epoch, int operation, int peer, int rounds) {
        return rounds <= 0 || await(signal, progress(epoch, rounds), operation, peer);
    }

    /** What a wait that timed out had seen and expected, in words. */
    public static String describeWait(long seen, long expected) {
        if ((expected & ROUNDS_MARK) == 0) {
            return "epoch " + seen + ", expected " + expected;
        }
        return "chunk " + (expected & ((1 << ROUND_BITS) - 1)) + " of epoch "
                + ((expected ^ ROUNDS_MARK) >> ROUND_BITS);
    }

    private static long progress(long epoch, int rounds) {
        return ROUNDS_MARK | (epoch << ROUND_BITS) | rounds;
    }

    private void raise(int signal, long epoch, int operation) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank && !isAbsent(peer)) {
                raiseTo(signal, operation, peer, epoch);
            }
        }
    }

    /** For host kernels. False on failure. With masking, the mask barrier has done the waiting. */
    public boolean await(int signal, long value, int operation, int peer) {
        if (absentTable != 0) {
            return true;
        }
        watch.probe().awaiting(channelOf(signal), peer, value, slot(rank, peer) + signal);
        return watch.await(slot(rank, peer) + signal, value, operation, peer);
    }

    private int channelOf(int signal) {
        return window.id() * PEER.bytes() + signal;
    }

    private void signalFar(int operation, int peer, long offsetInSlot, long value) {
        ring().signal(operation, peer, requireNonNull(farBoard).id(), offsetOfSlot(rank) + offsetInSlot, value);
    }

    private long slot(int owner, int writer) {
        return (far[writer] ? requireNonNull(farBoard).address() : window.addressOf(owner)) + offsetOfSlot(writer);
    }

    private static long offsetOfSlot(int writer) {
        return BOARD.bytes() + (long) writer * PEER.bytes();
    }

    private static long noteIn(long slot, long epoch) {
        return slot + NOTES + (epoch & 1) * NOTE.bytes();
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
