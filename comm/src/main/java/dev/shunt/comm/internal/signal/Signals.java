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
 * device half is {@code comm/signals.cuh}; host kernels call the methods of the same names here.
 *
 * <pre>
 * window:    | epoch | pending send | counters of blocks | ... 128 bytes | from rank 0 | from rank 1 | ...
 * from rank: | header for even epochs | header for odd epochs | two offers | ready | rows | done |
 *            | filled | drained | ... 128 bytes
 * header:      | operation | value |
 * </pre>
 */
public final class Signals implements AutoCloseable {
    private static final StructLayout HEADER = new StructLayout("shunt::SignalHeader", 16);
    private static final int OPERATION = HEADER.int64("operation");
    private static final int VALUE = HEADER.int64("value");

    private static final StructLayout PEER = new StructLayout("shunt::PeerSignals", 64);
    private static final int HEADERS = PEER.array("headers", HEADER, 2);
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

    private static final StructLayout WINDOW = new StructLayout("shunt::SignalWindow", 128);
    private static final int EPOCH = WINDOW.int64("epoch");
    private static final int PENDING = WINDOW.int64("pending");

    /**
     * What one ready signal sends to an intranode peer, and to an internode one, which gets only half of the header.
     */
    public static final int INTRANODE_READY_BYTES = HEADER.bytes() + Long.BYTES;

    public static final int INTERNODE_READY_BYTES = INTRANODE_READY_BYTES - Long.BYTES;

    /** Signals, as a kernel's argument. */
    public static final StructLayout ARGUMENT =
            new StructLayout("shunt::SignalArguments").pointsTo(WINDOW).pointsTo(PEER);

    private static final int OWN = ARGUMENT.int64("own");
    private static final int WINDOWS = ARGUMENT.int64("windows");
    private static final int RANK = ARGUMENT.int32("rank");
    private static final int RANKS = ARGUMENT.int32("ranks");
    private static final int IS_INTERNODE = ARGUMENT.int64("isInternode");
    private static final int INTERNODE_WINDOW = ARGUMENT.int64("internodeWindow");
    private static final int GIN = ARGUMENT.struct("gin", Ring.ARGUMENT);
    private static final int ABSENT = ARGUMENT.int64("absent");
    private static final int INTERNODE_REGION = ARGUMENT.int32("internodeRegion");

    private final Window window;
    private final WaitGuard guard;
    private final Backend backend;
    private final int rank;
    private final int ranks;
    private final boolean[] internode;
    private final Cleanup cleanup;
    private long internodeTable;
    private long absentTable;
    private @Nullable ProxyNetwork proxied;
    private @Nullable Region internodeWindow;
    private @Nullable Ring ring;
    private @Nullable TaggedExchange exchange;

    /** Part of a collective. */
    public Signals(CommunicatorImpl comm, WaitGuard guard, String call) {
        this.guard = guard;
        backend = comm.device();
        rank = comm.rank();
        ranks = comm.size();
        internode = new boolean[ranks];
        try (Cleanup owned = new Cleanup()) {
            window = owned.add(comm.windows().createZeroed(call, bytesFor(ranks)), Window::close);
            if (guard.masks()) {
                absentTable = comm.collectives().together(call, () -> {
                    long table = owned.add(backend.allocateBytes((long) ranks * Integer.BYTES), Allocation::release)
                            .address();
                    backend.fill(table, (long) ranks * Integer.BYTES, (byte) 0);
                    return table;
                });
            }
            if (comm.topology().multiNode()) {
                reachInternodePeers(comm, call, owned);
            }
            cleanup = owned.transfer();
        }
    }

    private void reachInternodePeers(CommunicatorImpl comm, String call, Cleanup owned) {
        ByteBuffer flags = ByteBuffer.allocate(ranks);
        for (int peer : comm.topology().internodePeers()) {
            internode[peer] = true;
            flags.put(peer, (byte) 1);
        }
        internodeTable = comm.collectives().together(call, () -> {
            long table = owned.add(comm.device().allocateBytes(ranks), Allocation::release)
                    .address();
            comm.device().write(table, flags);
            return table;
        });
        Network network = comm.network(call);
        if (network instanceof ProxyNetwork oneSided) {
            proxied = oneSided;
            internodeWindow = oneSided.newRegion(call, bytesFor(ranks), owned);
            ring = comm.collectives().together(call, () -> oneSided.newRing(comm.device(), guard, owned));
        } else {
            Exchange plain = ((NcclNetwork) network).newExchange(call, guard, owned);
            exchange = comm.collectives()
                    .together(call, () -> new TaggedExchange(plain, backend, guard, window.address() + EPOCH, owned));
        }
    }

    public boolean isInternode(int peer) {
        return internode[peer];
    }

    /** The lane's way to internode peers, where that is two-sided; then no signal goes to them. */
    public @Nullable TaggedExchange exchange() {
        return exchange;
    }

    /** For host kernels: the lane's way to internode peers. */
    public Ring ring() {
        return requireNonNull(ring);
    }

    /** Which signal a {@link SchedulingHook}'s channel is. */
    public static int signalOf(int channel) {
        return channel % PEER.bytes();
    }

    public static long bytesFor(int ranks) {
        return Sizes.roundUp(WINDOW.bytes() + (long) ranks * PEER.bytes(), Backend.ALIGNMENT);
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + OWN, window.address());
        arguments.putLong(offset + WINDOWS, window.addressTable());
        arguments.putInt(offset + RANK, rank);
        arguments.putInt(offset + RANKS, ranks);
        arguments.putLong(offset + IS_INTERNODE, internodeTable);
        arguments.putLong(offset + ABSENT, absentTable);
        if (internodeWindow != null) {
            arguments.putLong(offset + INTERNODE_WINDOW, internodeWindow.address());
            arguments.putInt(offset + INTERNODE_REGION, internodeWindow.id());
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
                ByteBuffer.allocate(WINDOW.bytes())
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
            guard.fail(new Fault(Fault.Kind.UNPAIRED, operation, sends ? 1 : 0, 0, 0));
        } else if (splitTag != 0) {
            HostMemory.putLong(window.address() + PENDING, sends ? splitTag : 0);
        }
    }

    /** For host kernels. */
    public void raiseReady(long epoch, int operation, long value) {
        advanceEpoch(epoch);
        for (int peer = 0; peer < ranks; peer++) {
            if (internode[peer]) {
                sendInternodeHeader(epoch, operation, peer);
            } else if (peer != rank) {
                HostMemory.putLong(headerAt(peer, rank, epoch) + OPERATION, operation);
                HostMemory.putLong(headerAt(peer, rank, epoch) + VALUE, value);
            }
        }
        raise(READY, epoch, operation);
    }

    /** For host kernels: an internode peer gets only the operation. */
    public void sendInternodeHeader(long epoch, int operation, int peer) {
        signalInternode(operation, peer, headerIn(0, epoch) + OPERATION, operation);
    }

    /** For host kernels: the address of the two words that {@code writer} sends as its header to {@code owner}. */
    public long headerAt(int owner, int writer, long epoch) {
        return headerIn(slot(owner, writer), epoch);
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
        long theirs = HostMemory.getLong(headerIn(slot(rank, peer), epoch) + OPERATION);
        if (theirs != operation) {
            guard.fail(new Fault(Fault.Kind.OUT_OF_STEP, operation, peer, theirs, operation));
        }
        return theirs == operation;
    }

    /** For host kernels: what a peer that is ready said. */
    public long headerFrom(int peer, long epoch) {
        return HostMemory.getLong(headerIn(slot(rank, peer), epoch) + VALUE);
    }

    /** For host kernels, before they are ready: the window offset of a second tensor that intranode peers may touch. */
    public void offer(long epoch, long windowOffset) {
        for (int peer = 0; peer < ranks; peer++) {
            if (!internode[peer] && !isAbsent(peer)) {
                HostMemory.putLong(slot(peer, rank) + OFFERS + (epoch & 1) * OFFER_BYTES, windowOffset);
            }
        }
    }

    /** For host kernels: what an intranode rank that is ready offered. */
    public long offerFrom(int peer, long epoch) {
        return HostMemory.getLong(slot(rank, peer) + OFFERS + (epoch & 1) * OFFER_BYTES);
    }

    /** For host kernels. */
    public void raiseRounds(int signal, long epoch, int operation, int peer, int rounds) {
        raiseTo(signal, operation, peer, progress(epoch, rounds));
    }

    /** For host kernels. */
    public void raiseTo(int signal, int operation, int peer, long value) {
        guard.hook().raising(channelOf(signal), peer, value);
        if (internode[peer]) {
            signalInternode(operation, peer, signal, value);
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
        guard.hook().awaiting(channelOf(signal), peer, value, slot(rank, peer) + signal);
        return guard.await(slot(rank, peer) + signal, value, operation, peer);
    }

    private int channelOf(int signal) {
        return window.id() * PEER.bytes() + signal;
    }

    private void signalInternode(int operation, int peer, long offsetInSlot, long value) {
        ring().signal(operation, peer, requireNonNull(internodeWindow).id(), offsetOfSlot(rank) + offsetInSlot, value);
    }

    private long slot(int owner, int writer) {
        return (internode[writer] ? requireNonNull(internodeWindow).address() : window.addressOf(owner))
                + offsetOfSlot(writer);
    }

    private static long offsetOfSlot(int writer) {
        return WINDOW.bytes() + (long) writer * PEER.bytes();
    }

    private static long headerIn(long slot, long epoch) {
        return slot + HEADERS + (epoch & 1) * HEADER.bytes();
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
