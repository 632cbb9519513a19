package dev.shunt.comm.internal.net;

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
 * ring (pinned):    | consumed | ... 128 bytes | commands [1024] |
 * command:          | offset | source, or a signal's value | bytes; 0 signals, -1 flushes | commit |
 * commit:           | region (32) | peer (31) | the lap's parity (1) |
 * cursor (device):  | tickets | known to be consumed |
 * </pre>
 */
public final class Ring {
    public static final int COMMANDS = 1024;

    // Two operations' worth, which is as far as a rank gets ahead of a peer.
    private static final int BACKLOG_PER_PEER = 20;

    private static final long FLUSH = -1;
    private static final int PEER_SHIFT = 1;
    private static final int REGION_SHIFT = 32;

    private static final StructLayout COMMAND = new StructLayout("shunt::Command", 32);
    private static final int OFFSET = COMMAND.int64("offset");
    private static final int SOURCE = COMMAND.int64("source");
    private static final int BYTES = COMMAND.int64("bytes");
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
            new Fact("shunt::kCommitRegionShift", REGION_SHIFT),
            new Fact("SHUNT_OFFSET(shunt::Ring, consumed)", 0),
            new Fact("SHUNT_OFFSET(shunt::Ring, commands)", FIRST_COMMAND));

    private final WaitGuard guard;
    private final long ring;
    private final long cursor;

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

    /** For host kernels. Waits while the ring is full. */
    public void put(int operation, int peer, int region, long offset, long source, long bytes) {
        if (bytes != 0) {
            append(operation, peer, region, offset, source, bytes);
        }
    }

    /** For host kernels. Waits while the ring is full. */
    public void signal(int operation, int peer, int region, long offset, long value) {
        append(operation, peer, region, offset, value, 0);
    }

    /** For host kernels: waits until the sources of all earlier puts may be overwritten. */
    public void flush(int operation, int peer) {
        append(operation, peer, 0, 0, 0, FLUSH);
        guard.awaitProxy(ring, HostMemory.getLong(cursor + TICKETS), operation, peer);
    }

    // A lane has one host kernel at a time, so tickets need no atomic here.
    private void append(int operation, int peer, int region, long offset, long source, long bytes) {
        long ticket = HostMemory.getLong(cursor + TICKETS);
        HostMemory.putLong(cursor + TICKETS, ticket + 1);
        if (ticket >= HostMemory.getLong(cursor + KNOWN_CONSUMED) + COMMANDS) {
            if (!guard.awaitProxy(ring, ticket + 1 - COMMANDS, operation, peer)) {
                return;
            }
            HostMemory.putLong(cursor + KNOWN_CONSUMED, HostMemory.loadAcquire(ring));
        }
        long slot = slotOf(ticket);
        HostMemory.putLong(slot + OFFSET, offset);
        HostMemory.putLong(slot + SOURCE, source);
        HostMemory.putLong(slot + BYTES, bytes);
        HostMemory.storeRelease(
                slot + COMMIT, ((long) region << REGION_SHIFT) | ((long) peer << PEER_SHIFT) | parityOf(ticket));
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
            long bytes = HostMemory.getLong(slot + BYTES);
            sent += bytes == 0 ? Long.BYTES : Math.max(bytes, 0);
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

    /** For the proxy. */
    boolean isEmpty() {
        return !hasCommand() && backlog.isEmpty();
    }

    private boolean hasCommand() {
        return (HostMemory.loadAcquire(slotOf(consumed) + COMMIT) & 1) == parityOf(consumed);
    }

    private void load(long slot) {
        long commit = HostMemory.getLong(slot + COMMIT);
        current.peer = (int) commit >>> PEER_SHIFT;
        current.region = (int) (commit >>> REGION_SHIFT);
        current.offset = HostMemory.getLong(slot + OFFSET);
        current.source = HostMemory.getLong(slot + SOURCE);
        current.bytes = HostMemory.getLong(slot + BYTES);
        loaded = true;
    }

    private long slotOf(long ticket) {
        return ring + FIRST_COMMAND + ticket % COMMANDS * COMMAND_BYTES;
    }

    private static long parityOf(long ticket) {
        return (ticket / COMMANDS + 1) & 1;
    }
}
