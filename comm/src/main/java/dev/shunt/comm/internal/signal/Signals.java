package dev.shunt.comm.internal.signal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The epochs by which ranks order their operations on one lane. They only grow, which makes graph replay safe. This
 * allocates a {@link SignalLayout} and hands it to kernels.
 */
public final class Signals implements AutoCloseable {
    /** Signals, as a kernel's argument. */
    public static final StructLayout ARGUMENT = new StructLayout("shunt::SignalArguments")
            .pointsTo(SignalLayout.WINDOW)
            .pointsTo(SignalLayout.PEER);

    private static final int OWN = ARGUMENT.int64("own");
    private static final int WINDOWS = ARGUMENT.int64("windows");
    private static final int RANK = ARGUMENT.int32("rank");
    private static final int RANKS = ARGUMENT.int32("ranks");
    private static final int IS_INTERNODE = ARGUMENT.int64("isInternode");
    private static final int INTERNODE_WINDOW = ARGUMENT.int64("internodeWindow");
    private static final int GIN = ARGUMENT.struct("gin", Ring.ARGUMENT);
    private static final int ABSENT = ARGUMENT.int64("absent");
    private static final int INTERNODE_REGION = ARGUMENT.int32("internodeRegion");

    final Window window;
    final WaitGuard guard;
    private final Backend backend;
    final int rank;
    private final int ranks;
    final boolean[] internode;
    private final Cleanup cleanup;
    private long internodeTable;
    long absentTable;

    @Nullable
    Region internodeWindow;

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
            window = owned.add(comm.windows().createZeroed(call, SignalLayout.bytesFor(ranks)), Window::close);
            if (guard.masks()) {
                comm.collectives().together(call, () -> {
                    absentTable = owned.add(backend.allocateBytes((ranks + 1L) * Integer.BYTES), Allocation::release)
                            .address();
                    return writeAbsent(comm.topology());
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
        if (network.isOneSided()) {
            internodeWindow = network.newSignalRegion(call, SignalLayout.bytesFor(ranks), owned);
            ring = comm.collectives().together(call, () -> network.openRing(comm.device(), guard, owned));
        } else {
            Exchange plain = network.openExchange(call, guard, owned);
            exchange = comm.collectives()
                    .together(
                            call,
                            () -> new TaggedExchange(
                                    plain, backend, guard, window.address() + SignalLayout.EPOCH, owned));
        }
    }

    /** The lane's way to internode peers, where that is two-sided; then no signal goes to them. */
    public @Nullable TaggedExchange exchange() {
        return exchange;
    }

    /** The same, where that is one-sided. */
    public Ring ring() {
        return requireNonNull(ring);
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

    /** The entry after the last rank's stands for no rank, and so is always absent. */
    private long writeAbsent(Topology topology) {
        ByteBuffer table = ByteBuffer.allocate((ranks + 1) * Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        IntStream.rangeClosed(0, ranks).forEach(peer -> table.putInt(peer == ranks || topology.isVacant(peer) ? 1 : 0));
        backend.write(absentTable, table.flip());
        return absentTable;
    }

    /** While no kernel of the lane runs. */
    public long epoch() {
        ByteBuffer word = ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        try (Stream stream = backend.newStream()) {
            ((BackendStream) stream).download(window.address() + SignalLayout.EPOCH, word);
        }
        return word.getLong(0);
    }

    /** With masking, while no rank's kernels run: goes on from a higher epoch, with every peer that is not vacant. */
    public void restartAt(long epoch, Topology topology) {
        if (ring != null) {
            ring.restart(backend);
        }
        writeAbsent(topology);
        // A kernel that failed may have counted only some of its blocks.
        backend.write(
                window.address(),
                ByteBuffer.allocate(SignalLayout.WINDOW.bytes())
                        .order(ByteOrder.LITTLE_ENDIAN)
                        .putLong(SignalLayout.EPOCH, epoch));
    }

    @Override
    public void close() {
        cleanup.close();
    }
}
