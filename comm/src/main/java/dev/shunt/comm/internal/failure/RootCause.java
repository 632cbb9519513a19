package dev.shunt.comm.internal.failure;

import dev.shunt.comm.internal.bootstrap.FailureNotice;
import dev.shunt.comm.internal.system.Deadline;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.jspecify.annotations.Nullable;

/** Traces a failed wait back to its cause: the peer that was waited for may only have been waiting for another. */
public final class RootCause {
    // Ranks that wait for one another time out together, so their notices are given this long to come.
    private static final long HEARING_NS = 5 * Ticker.PERIOD_NS;

    private final int rank;
    private final FaultFormatter formatter;
    private final AtomicReferenceArray<@Nullable FailureNotice> notices;
    private final AtomicReference<@Nullable String> abortReason = new AtomicReference<>();
    private @Nullable String explanation;

    public RootCause(int rank, int ranks, FaultFormatter formatter) {
        this.rank = rank;
        this.formatter = formatter;
        notices = new AtomicReferenceArray<>(ranks);
    }

    int ranks() {
        return notices.length();
    }

    /** The first word on a peer stands, unless it was of a failure that a readmission could undo. */
    void record(int peer, FailureNotice notice) {
        if (!notices.compareAndSet(peer, null, notice) && notice.isDeparture()) {
            notices.updateAndGet(
                    peer,
                    first -> first == null || first.isDeparture()
                            ? first
                            : new FailureNotice(FailureNotice.Kind.QUIT, peer, 0, first.culprit(), first.cause()));
        }
    }

    void recordAbort(String reason) {
        abortReason.compareAndSet(null, reason);
    }

    String abortReason() {
        return Objects.requireNonNullElse(abortReason.get(), "the thread was interrupted");
    }

    /** What went wrong with a peer, at its root. Empty if nothing is known, or if it simply left. */
    public Optional<String> troubleOf(int peer) {
        return rootOf(peer)
                .filter(root -> root.kind() != FailureNotice.Kind.LEFT)
                .map(FailureNotice::cause);
    }

    /** Why a peer is gone. */
    public String causeOf(int peer) {
        return rootOf(peer).map(FailureNotice::cause).orElse("rank " + peer + " has failed, or is gone");
    }

    /** The same words every time. The first call after a timeout blocks briefly. */
    String explain(Fault fault, Duration timeout) {
        if (explanation == null) {
            long startNs = System.nanoTime();
            while (mayHearMore(fault) && Deadline.pause(startNs, HEARING_NS)) {
                Thread.onSpinWait();
            }
            explanation = inheritedCause(fault)
                    .map(cause -> formatter.nameOf(fault.operation()) + " cannot finish, because " + cause)
                    .orElseGet(() -> describe(fault, timeout));
        }
        return explanation;
    }

    // Over NCCL, a peer's tag says that it has failed before its notice says why.
    private boolean mayHearMore(Fault fault) {
        return fault.kind() == Fault.Kind.GONE
                ? notices.get((int) fault.subject()) == null
                : fault.kind() == Fault.Kind.TIMEOUT && ranks() > 2;
    }

    /** What this rank tells the others of its fault. */
    FailureNotice noticeOf(Fault fault, Duration timeout, int guard) {
        return new FailureNotice(
                FailureNotice.Kind.FAILED,
                rank,
                guard,
                waitedForAPeer(fault) ? (int) fault.subject() : rank,
                inheritedCause(fault).orElseGet(() -> "on rank " + rank + " " + describe(fault, timeout)));
    }

    void forget(int peer) {
        notices.set(peer, null);
    }

    void forgetExplanation() {
        explanation = null;
    }

    /** False if the peer has departed, which cannot be undone. */
    boolean forgetFailureOf(int peer) {
        return notices.updateAndGet(peer, notice -> notice != null && notice.isDeparture() ? notice : null) == null;
    }

    private static boolean waitedForAPeer(Fault fault) {
        return fault.kind() == Fault.Kind.GONE || fault.kind() == Fault.Kind.TIMEOUT;
    }

    private Optional<String> inheritedCause(Fault fault) {
        if (fault.kind() == Fault.Kind.GONE) {
            return Optional.of(causeOf((int) fault.subject()));
        }
        return rootOf(fault.kind() == Fault.Kind.TIMEOUT ? (int) fault.subject() : rank)
                .filter(root -> root.kind() != FailureNotice.Kind.LEFT && root.culprit() != rank)
                .map(FailureNotice::cause);
    }

    private String describe(Fault fault, Duration timeout) {
        return fault.kind() == Fault.Kind.ABORTED
                ? formatter.nameOf(fault.operation()) + " was aborted: " + abortReason()
                : formatter.describe(fault, timeout);
    }

    // Ranks may blame one another in a circle, so the steps are counted.
    private Optional<FailureNotice> rootOf(int peer) {
        FailureNotice root = peer == rank ? null : notices.get(peer);
        for (int step = 0; root != null && step < ranks(); step++) {
            FailureNotice next = root.culprit() == rank ? null : notices.get(root.culprit());
            if (next == null || next.kind() == FailureNotice.Kind.LEFT || next.equals(root)) {
                break;
            }
            root = next;
        }
        return Optional.ofNullable(root);
    }
}
