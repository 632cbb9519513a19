package dev.shunt.comm.internal.signal;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.comm.internal.memory.Window;
import dev.shunt.comm.internal.net.Exchange;
import dev.shunt.comm.internal.net.Network;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Ring;
import dev.shunt.comm.internal.net.TaggedExchange;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.StructLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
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

    /** With masking, while no rank's kernels run: goes on from a higher epoch, with every peer present. */
    public void restartAt(long epoch) {
        if (ring != null) {
            ring.restart(backend);
        }
        backend.fill(absentTable, (long) ranks * Integer.BYTES, (byte) 0);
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
