package dev.shunt.comm.internal.failure;

import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.StructLayout;
import dev.shunt.device.internal.host.HostMemory;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * The deadline of a set of kernels, and what they and the host tell each other about failure. The device half is
 * {@code comm/wait_guard.cuh}; host kernels call the methods of the same names here.
 *
 * <pre>
 * state (pinned):    | aborted | awake time | fatal slot | input slot | gone [ranks] |
 * counts (device):   | fatal | input | aborted, after the last exchange |
 * </pre>
 */
public final class WaitGuard {
    private static final StructLayout STATE = new StructLayout("shunt::WaitState");
    private static final int ABORTED = STATE.int64("aborted");
    private static final int AWAKE_NS = STATE.int64("awakeNs");
    private static final int FATAL = STATE.struct("fatal", FaultSlot.STRUCT);
    private static final int INPUT = STATE.struct("input", FaultSlot.STRUCT);
    private static final int GONE = STATE.bytes();

    private static final StructLayout FAULT_COUNTS = new StructLayout("shunt::FaultCounts");
    private static final int FATAL_COUNT = FAULT_COUNTS.int64("fatal");
    private static final int INPUT_COUNT = FAULT_COUNTS.int64("input");
    private static final int ABORTED_COPY = FAULT_COUNTS.int64("aborted");

    /** A guard, as a kernel's argument. */
    public static final StructLayout ARGUMENT = new StructLayout("shunt::WaitGuard")
            .pointsTo(STATE)
            .pointsTo(FAULT_COUNTS)
            .pointsTo(WaitCounters.STRUCT);

    private static final int STATE_ADDRESS = ARGUMENT.int64("state");
    private static final int COUNTS_ADDRESS = ARGUMENT.int64("faultCounts");
    private static final int WAITED = ARGUMENT.int64("waited");
    private static final int TIMEOUT_NS = ARGUMENT.int64("timeoutNs");

    private static final Look SIGNAL = (address, epoch) -> HostMemory.loadAcquire(address);

    /** How a wait reads what it waits for. */
    @FunctionalInterface
    public interface Look {
        /** Less than {@code epoch} until it is there. */
        long at(long address, long epoch);
    }

    private final Backend backend;
    private final RootCause rootCause;
    private final SchedulingHook hook;
    private final HostKernelLock hostKernelLock = new HostKernelLock();
    private final int ranks;
    private final long state;
    private final long faultCounts;
    private final FaultSlot fatal;
    private final FaultSlot input;
    private final Duration timeout;
    private final long timeoutNs;
    private volatile @Nullable BooleanSupplier anyMasked;
    private WaitCounters waits = WaitCounters.UNCOUNTED;

    public WaitGuard(Backend backend, RootCause rootCause, SchedulingHook hook, Duration timeout, Cleanup owner) {
        this.backend = backend;
        this.rootCause = rootCause;
        this.hook = hook;
        this.timeout = timeout;
        ranks = rootCause.ranks();
        timeoutNs = timeout.toNanos();
        state = owner.add(backend.allocateMapped(GONE + (long) ranks * Long.BYTES), Allocation::release)
                .address();
        faultCounts = owner.add(backend.allocateBytes(FAULT_COUNTS.bytes()), Allocation::release)
                .address();
        backend.fill(faultCounts, FAULT_COUNTS.bytes(), (byte) 0);
        fatal = new FaultSlot(state + FATAL, faultCounts + FATAL_COUNT);
        input = new FaultSlot(state + INPUT, faultCounts + INPUT_COUNT);
    }

    public Duration timeout() {
        return timeout;
    }

    public SchedulingHook hook() {
        return hook;
    }

    /** Host kernels pass through it. */
    public HostKernelLock hostKernelLock() {
        return hostKernelLock;
    }

    /** Comes first in closing: ends a host kernel that another thread is running, and keeps later ones out. */
    public void shut() {
        hostKernelLock.shut(() -> abort("it was closed by another thread"));
    }

    public RootCause rootCause() {
        return rootCause;
    }

    public int ranks() {
        return ranks;
    }

    /** For the kernels that are bound from now on. */
    public void countWaitsIn(WaitCounters counters) {
        waits = counters;
    }

    public WaitCounters waits() {
        return waits;
    }

    public void writeArgument(ByteBuffer arguments, int offset) {
        arguments.putLong(offset + STATE_ADDRESS, state);
        arguments.putLong(offset + COUNTS_ADDRESS, faultCounts);
        arguments.putLong(offset + WAITED, waits.address());
        arguments.putLong(offset + TIMEOUT_NS, timeoutNs);
    }

    /**
     * Says that these kernels go on without a lost peer. The failure detector asks {@code any} whether they have had
     * to.
     */
    public void maskLostPeers(BooleanSupplier any) {
        anyMasked = any;
    }

    public boolean masks() {
        return anyMasked != null;
    }

    /** Ends every wait. Any thread may call it. */
    public void abort(String reason) {
        rootCause.recordAbort(reason);
        HostMemory.storeRelease(state + ABORTED, 1);
    }

    public boolean isAborted() {
        return HostMemory.loadAcquire(state + ABORTED) != 0;
    }

    /** Follows a two-sided exchange, so that the kernels after it can tell cheaply whether it was aborted. */
    public void showAbortTo(BackendStream queue) {
        queue.copy(state + ABORTED, faultCounts + ABORTED_COPY, Long.BYTES);
    }

    /** Ends every wait for one peer. */
    void lose(int peer, FailureNotice why) {
        rootCause.record(peer, why);
        HostMemory.storeRelease(goneOf(peer), 1);
    }

    public boolean isGone(int peer) {
        return HostMemory.loadAcquire(goneOf(peer)) != 0;
    }

    /** Adds to the time for which this process has been running. Returns whether any peer is masked. */
    boolean tick(long elapsedNs) {
        long countedNs = Math.min(elapsedNs, Math.max(timeoutNs / 8, 2 * Ticker.PERIOD_NS));
        HostMemory.storeRelease(state + AWAKE_NS, awakeNs() + countedNs);
        BooleanSupplier any = anyMasked;
        return any != null && any.getAsBoolean();
    }

    /** A clock that stands while this process is paused. */
    public long awakeNs() {
        return HostMemory.loadAcquire(state + AWAKE_NS);
    }

    /** Why waits have ended, if they have. Makes no CUDA call. */
    public @Nullable String failure() {
        Fault fault = fatal.peek();
        if (fault == null) {
            return isAborted() ? rootCause.abortReason() : null;
        }
        return rootCause.explain(fault, timeout);
    }

    @Nullable
    Fault fatalFault() {
        return fatal.peek();
    }

    /** The first fault in the caller's input since this was last called, if any. Makes no CUDA call. */
    public @Nullable Fault takeInputFault() {
        return input.take();
    }

    /** Has kernels end at once, as after a failure, with nothing reported; or undoes that. None may be running. */
    public void suspendKernels(boolean suspended) {
        backend.fill(faultCounts + FATAL_COUNT, Long.BYTES, (byte) (suspended ? 1 : 0));
    }

    /** Lets kernels run again after a failure. None may be running. */
    void forgetOwnFailure() {
        fatal.reset(backend);
        rootCause.forgetExplanation();
    }

    /** Even a departure. */
    void forget(int peer) {
        rootCause.forget(peer);
        HostMemory.storeRelease(goneOf(peer), 0);
    }

    void forgetFailureOf(int peer) {
        if (rootCause.forgetFailureOf(peer)) {
            HostMemory.storeRelease(goneOf(peer), 0);
        }
    }

    /** For host kernels. */
    public boolean hasFailed() {
        return HostMemory.loadAcquire(faultCounts + FATAL_COUNT) != 0;
    }

    /** For host kernels. */
    public void fail(Fault fault) {
        fatal.post(fault);
    }

    /** For host kernels. */
    public void reportInput(Fault fault) {
        input.post(fault);
    }

    /** For host kernels: whether their wait is to end now. */
    public boolean isAbortedOrInterrupted() {
        return isAborted() || Thread.currentThread().isInterrupted();
    }

    /** For host kernels: waits until a peer's signal has reached {@code epoch}. False if any wait has failed. */
    public boolean await(long signal, long epoch, int operation, int peer) {
        return awaitWord(SIGNAL, signal, epoch, operation, peer, true);
    }

    /** The same for this rank's proxy, which outlives any peer. {@code peer} is only for the report. */
    public boolean awaitProxy(long word, long value, int operation, int peer) {
        return awaitWord(SIGNAL, word, value, operation, peer, false);
    }

    /** The same for data that announces itself: {@code look} says what epoch the data at an address has reached. */
    public boolean awaitArrival(Look look, long address, long epoch, int operation, int peer) {
        return look.at(address, epoch) >= epoch || awaitWord(look, address, epoch, operation, peer, true);
    }

    private boolean awaitWord(Look look, long word, long value, int operation, int peer, boolean isPeers) {
        long startNs = System.nanoTime();
        // A verdict stands only after one more look, since this thread may have been paused while it reached it.
        Fault.Kind verdict = null;
        for (boolean waited = false; ; waited = true) {
            long seen = look.at(word, value);
            if (seen >= value) {
                if (waited && isPeers) {
                    waits.add(peer, startNs);
                }
                return true;
            }
            if (verdict != null) {
                fail(new Fault(verdict, operation, peer, seen, value));
            }
            if (hasFailed()) {
                return false;
            }
            if (look != SIGNAL) {
                hook.idling();
            }
            if (isAbortedOrInterrupted()) {
                verdict = Fault.Kind.ABORTED;
            } else if (isPeers && isGone(peer)) {
                verdict = Fault.Kind.GONE;
            } else if (!Deadline.pause(startNs, timeoutNs)) {
                verdict = Fault.Kind.TIMEOUT;
            }
        }
    }

    private long goneOf(int peer) {
        return state + GONE + (long) peer * Long.BYTES;
    }
}
