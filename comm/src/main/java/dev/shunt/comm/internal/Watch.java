package dev.shunt.comm.internal;

import dev.shunt.comm.internal.Fault.Kind;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/**
 * The deadline of a set of kernels, and the mailboxes that they report faults to. The device half is
 * {@code comm/watch.cuh}; host kernels call the twins of its methods here.
 *
 * <pre>
 * board (pinned):    | aborted | fatal mailbox | input mailbox |
 * mailbox:           | written | taken | kind | operation | subject | seen | expected |
 * claims (device):   | fatal | input |
 * </pre>
 */
public final class Watch {
    private static final StructLayout MAILBOX = new StructLayout("shunt::Mailbox");
    private static final int WRITTEN = MAILBOX.int64("written");
    private static final int TAKEN = MAILBOX.int64("taken");
    private static final int KIND = MAILBOX.int64("fault.kind");
    private static final int OPERATION = MAILBOX.int64("fault.operation");
    private static final int SUBJECT = MAILBOX.int64("fault.subject");
    private static final int SEEN = MAILBOX.int64("fault.seen");
    private static final int EXPECTED = MAILBOX.int64("fault.expected");

    private static final StructLayout BOARD = new StructLayout("shunt::WatchBoard");
    private static final int ABORTED = BOARD.int64("aborted");
    private static final int FATAL = BOARD.struct("fatal", MAILBOX);
    private static final int INPUT = BOARD.struct("input", MAILBOX);

    private static final StructLayout CLAIMS = new StructLayout("shunt::WatchClaims");
    private static final int FATAL_CLAIMS = CLAIMS.int64("fatal");
    private static final int INPUT_CLAIMS = CLAIMS.int64("input");

    /** A watch, as a kernel's argument. */
    public static final StructLayout ARGUMENT =
            new StructLayout("shunt::Watch").pointsTo(BOARD).pointsTo(CLAIMS);

    private static final int BOARD_ADDRESS = ARGUMENT.int64("board");
    private static final int CLAIMS_ADDRESS = ARGUMENT.int64("claims");
    private static final int TIMEOUT_NS = ARGUMENT.int64("timeoutNs");

    private static final List<Kind> KINDS = List.of(Kind.values());

    private final AtomicReference<@Nullable String> abortReason = new AtomicReference<>();
    private final long board;
    private final long claims;
    private final Duration timeout;
    private final long timeoutNs;

    Watch(Backend backend, Duration timeout, Cleanup owner) {
        this.timeout = timeout;
        timeoutNs = timeout.toNanos();
        board = owner.add(backend.allocateMapped(BOARD.bytes()), Allocation::release)
                .address();
        claims = owner.add(backend.allocateBytes(CLAIMS.bytes()), Allocation::release)
                .address();
        backend.fill(claims, CLAIMS.bytes(), (byte) 0);
    }

    public Duration timeout() {
        return timeout;
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + BOARD_ADDRESS, board);
        arguments.putLong(offset + CLAIMS_ADDRESS, claims);
        arguments.putLong(offset + TIMEOUT_NS, timeoutNs);
    }

    /** Ends every wait. Any thread may call it. */
    public void abort(String reason) {
        abortReason.compareAndSet(null, reason);
        HostMemory.storeRelease(board + ABORTED, 1);
    }

    public String abortReason() {
        return Objects.requireNonNullElse(abortReason.get(), "the thread was interrupted");
    }

    public boolean isAborted() {
        return HostMemory.loadAcquire(board + ABORTED) != 0;
    }

    /** The fault that ended all waits, if there has been one. Makes no CUDA call. */
    public @Nullable Fault fatalFault() {
        return peek(board + FATAL);
    }

    /** The first fault in the caller's input since this was last called, if any. Makes no CUDA call. */
    public @Nullable Fault takeInputFault() {
        long mailbox = board + INPUT;
        Fault fault = peek(mailbox);
        if (fault != null) {
            HostMemory.storeRelease(mailbox + TAKEN, HostMemory.getLong(mailbox + WRITTEN));
        }
        return fault;
    }

    private static @Nullable Fault peek(long mailbox) {
        if (HostMemory.loadAcquire(mailbox + WRITTEN) == HostMemory.getLong(mailbox + TAKEN)) {
            return null;
        }
        return new Fault(
                KINDS.get((int) HostMemory.getLong(mailbox + KIND)),
                (int) HostMemory.getLong(mailbox + OPERATION),
                HostMemory.getLong(mailbox + SUBJECT),
                HostMemory.getLong(mailbox + SEEN),
                HostMemory.getLong(mailbox + EXPECTED));
    }

    /** For host kernels. */
    public boolean hasFailed() {
        return HostMemory.loadAcquire(claims + FATAL_CLAIMS) != 0;
    }

    /** For host kernels. */
    public void fail(Fault fault) {
        post(board + FATAL, claims + FATAL_CLAIMS, fault);
    }

    /** For host kernels. */
    public void reportInput(Fault fault) {
        post(board + INPUT, claims + INPUT_CLAIMS, fault);
    }

    /** For host kernels: waits until a signal has reached {@code epoch}. False if this or an earlier wait failed. */
    public boolean await(long signal, long epoch, int operation, int peer) {
        long startNs = System.nanoTime();
        while (true) {
            long seen = HostMemory.loadAcquire(signal);
            if (seen >= epoch) {
                return true;
            }
            if (hasFailed()) {
                return false;
            }
            boolean aborted = isAborted() || Thread.currentThread().isInterrupted();
            if (aborted || !Deadline.pause(startNs, timeoutNs)) {
                fail(new Fault(aborted ? Kind.ABORTED : Kind.TIMEOUT, operation, peer, seen, epoch));
                return false;
            }
        }
    }

    private static void post(long mailbox, long claimed, Fault fault) {
        long taken = HostMemory.loadAcquire(mailbox + TAKEN);
        if (HostMemory.compareAndSet(claimed, taken, taken + 1)) {
            HostMemory.putLong(mailbox + KIND, KINDS.indexOf(fault.kind()));
            HostMemory.putLong(mailbox + OPERATION, fault.operation());
            HostMemory.putLong(mailbox + SUBJECT, fault.subject());
            HostMemory.putLong(mailbox + SEEN, fault.seen());
            HostMemory.putLong(mailbox + EXPECTED, fault.expected());
            HostMemory.storeRelease(mailbox + WRITTEN, taken + 1);
        }
    }
}
