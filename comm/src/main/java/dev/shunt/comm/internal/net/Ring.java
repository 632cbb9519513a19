package dev.shunt.comm.internal.net;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.failure.WaitGuard;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.KernelSource.Fact;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Consumer;

/**
 * Commands from kernels to the proxy. The device half is {@code comm/gin.cuh}; host kernels call the methods of the
 * same names here.
 *
 * <pre>
 * ring (pinned):    | consumed | ... 128 bytes | commands [2048] |
 * command:          | offset | source | bytes; -1 flushes | the signal's offset, or -1 | its value |
 *                   | region (32) | the signal's region (32) | commit | ... 64 bytes
 * commit:           | peer (63) | the lap's parity (1) |
 * cursor (device):  | tickets | known to be consumed |
 * </pre>
 */
public final class Ring {
    /** A low-latency operation makes one for each peer, so this holds two of the largest job's. */
    public static final int COMMANDS = 2 * Topology.MAX_RANKS;

    // More than a rank sends a peer that has stopped, before it masks it.
    private static final int BACKLOG_PER_PEER = 16;

    private static final long FLUSH = -1;
    private static final int PEER_SHIFT = 1;

    private static final StructLayout COMMAND = new StructLayout("shunt::Command", 64);
    private static final int OFFSET = COMMAND.int64("offset");
    private static final int SOURCE = COMMAND.int64("source");
    private static final int BYTES = COMMAND.int64("bytes");
    private static final int SIGNAL_OFFSET = COMMAND.int64("signalOffset");
    private static final int VALUE = COMMAND.int64("value");
    private static final int REGION = COMMAND.int32("region");
    private static final int SIGNAL_REGION = COMMAND.int32("signalRegion");
    private static final int COMMIT = COMMAND.int64("commit");
    private static final int COMMAND_BYTES = COMMAND.bytes();
    private static final int FIRST_COMMAND = 128;

    private static final StructLayout CURSOR = new StructLayout("shunt::RingCursor");
    private static final int TICKETS = CURSOR.int64("tickets");
    private static final int KNOWN_CONSUMED = CURSOR.int64("knownConsumed");

    /** A ring, as a kernel's argument. */
    public static final StructLayout ARGUMENT =
            new StructLayout("shunt::Gin").pointsTo(COMMAND).pointsTo(CURSOR);

    private static final int RING_ADDRESS = ARGUMENT.int64("ring");
    private static final int CURSOR_ADDRESS = ARGUMENT.int64("cursor");

    public static final List<Fact> FACTS = List.of(
            new Fact("shunt::kRingCommands", COMMANDS),
            new Fact("shunt::i64(shunt::kFlush)", FLUSH),
            new Fact("shunt::kCommitPeerShift", PEER_SHIFT),
            new Fact("shunt::i64(shunt::kNoSignal)", Command.NO_SIGNAL),
            new Fact("SHUNT_OFFSET(shunt::Ring, consumed)", 0),
            new Fact("SHUNT_OFFSET(shunt::Ring, commands)", FIRST_COMMAND));

    private final WaitGuard guard;
    private final long ring;
    private final long cursor;
    private final Command next = new Command();

    // The proxy's own.
    private final Backlog backlog;
    private final Command current = new Command();
    private boolean loaded;
    private long consumed;
    private volatile long sentBytes;
    private Consumer<Runnable> afterFlush = Runnable::run;

    public Ring(Backend backend, WaitGuard guard, Cleanup owner) {
        this.guard = guard;
        backlog = new Backlog(guard.ranks(), guard.masks() ? BACKLOG_PER_PEER * guard.ranks() : 0);
        ring = owner.add(backend.allocateMapped(FIRST_COMMAND + (long) COMMANDS * COMMAND_BYTES), Allocation::release)
                .address();
        cursor = owner.add(backend.allocateBytes(CURSOR.bytes()), Allocation::release)
                .address();
        resetCursor(backend);
    }

    /** {@code proxy} runs a task on its own thread, once all that is in the ring has left. */
    void drainedBy(Consumer<Runnable> proxy) {
        afterFlush = proxy;
    }

    /** Sends what is in it, and starts afresh: a kernel that failed may have left a gap. None may be running. */
    public void restart(Backend producer) {
        afterFlush.accept(this::rewind);
        resetCursor(producer);
    }

    /** For the proxy. */
    void discard() {
        backlog.clear();
        rewind();
    }

    private void resetCursor(Backend backend) {
        backend.fill(cursor, CURSOR.bytes(), (byte) 0);
    }

    private void rewind() {
        HostMemory.fill(ring, FIRST_COMMAND + (long) COMMANDS * COMMAND_BYTES, (byte) 0);
        consumed = 0;
        loaded = false;
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + RING_ADDRESS, ring).putLong(offset + CURSOR_ADDRESS, cursor);
    }

    /** For host kernels: an empty command, to fill in and {@link #send}. */
    public Command commandTo(int peer) {
        return next.to(peer);
    }

    /** For host kernels: waits until the sources of all earlier puts may be overwritten. */
    public void flush(int operation, int peer) {
        send(operation, commandTo(peer).put(0, 0, 0, FLUSH));
        guard.awaitProxy(ring, HostMemory.getLong(cursor + TICKETS), operation, peer);
    }

    /** For host kernels. Waits while the ring is full. */
    public void send(int operation, Command command) {
        // A lane has one host kernel at a time, so tickets need no atomic here.
        long ticket = HostMemory.getLong(cursor + TICKETS);
        HostMemory.putLong(cursor + TICKETS, ticket + 1);
        if (ticket >= HostMemory.getLong(cursor + KNOWN_CONSUMED) + COMMANDS) {
            if (!guard.awaitProxy(ring, ticket + 1 - COMMANDS, operation, command.peer)) {
                return;
            }
            HostMemory.putLong(cursor + KNOWN_CONSUMED, HostMemory.loadAcquire(ring));
        }
        long slot = slotOf(ticket);
        HostMemory.putLong(slot + OFFSET, command.offset);
        HostMemory.putLong(slot + SOURCE, command.source);
        HostMemory.putLong(slot + BYTES, command.bytes);
        HostMemory.putLong(slot + SIGNAL_OFFSET, command.signalOffset);
        HostMemory.putLong(slot + VALUE, command.value);
        HostMemory.putInt(slot + REGION, command.region);
        HostMemory.putInt(slot + SIGNAL_REGION, command.signalRegion);
        HostMemory.storeRelease(slot + COMMIT, ((long) command.peer << PEER_SHIFT) | parityOf(ticket));
    }

    /** For the proxy: hands the transport what it will take of one lap at most, and says whether it took anything. */
    boolean drainInto(Transport transport) {
        long first = consumed;
        long sent = sentBytes;
        boolean worked = backlog.retry(transport);
        while (consumed - first < COMMANDS && hasCommand()) {
            long slot = slotOf(consumed);
            if (!loaded) {
                load(slot);
            }
            long left = current.bytes;
            if (!(left == FLUSH ? backlog.isEmpty() && transport.isIdle() : backlog.accept(current, transport))) {
                worked |= current.bytes != left;
                break;
            }
            sent += Math.max(HostMemory.getLong(slot + BYTES), 0) + (current.signals() ? Long.BYTES : 0);
            consumed++;
            loaded = false;
        }
        if (consumed != first) {
            sentBytes = sent;
            HostMemory.storeRelease(ring, consumed);
        }
        return worked || consumed != first;
    }

    /** Waits until all that kernels have appended has left, and returns the bytes of all puts and signals so far. */
    public long sentBytes() {
        afterFlush.accept(() -> {});
        return sentBytes;
    }

    /** Likewise, how many commands there have been. */
    public long sentCommands() {
        afterFlush.accept(() -> {});
        return HostMemory.loadAcquire(ring);
    }

    /** For the proxy. */
    boolean isEmpty() {
        return !hasCommand() && backlog.isEmpty();
    }

    private boolean hasCommand() {
        return (HostMemory.loadAcquire(slotOf(consumed) + COMMIT) & 1) == parityOf(consumed);
    }

    private void load(long slot) {
        current.to((int) (HostMemory.getLong(slot + COMMIT) >>> PEER_SHIFT))
                .put(
                        HostMemory.getInt(slot + REGION),
                        HostMemory.getLong(slot + OFFSET),
                        HostMemory.getLong(slot + SOURCE),
                        HostMemory.getLong(slot + BYTES))
                .signal(
                        HostMemory.getInt(slot + SIGNAL_REGION),
                        HostMemory.getLong(slot + SIGNAL_OFFSET),
                        HostMemory.getLong(slot + VALUE));
        loaded = true;
    }

    private long slotOf(long ticket) {
        return ring + FIRST_COMMAND + ticket % COMMANDS * COMMAND_BYTES;
    }

    private static long parityOf(long ticket) {
        return (ticket / COMMANDS + 1) & 1;
    }
}
