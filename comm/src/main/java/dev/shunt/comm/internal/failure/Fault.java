package dev.shunt.comm.internal.failure;

/**
 * What a kernel reported.
 *
 * @param operation the operation that it was in, as its launcher numbers them
 * @param subject a peer; for a bad id, a token; for tensors that do not fit the routing, its batch
 */
public record Fault(Kind kind, int operation, long subject, long seen, long expected) {
    /** In the order of {@code FaultKind} in {@code comm/wait_guard.cuh}. */
    public enum Kind {
        TIMEOUT,
        ABORTED,
        OUT_OF_STEP,
        BAD_ID,
        OVERFLOW,
        MISFIT,
        GONE,
        EVICTED,
        STALLED,
        OUT_OF_TURN,
        OTHER_BATCH,
        UNPAIRED,
        UNOFFERED
    }
}
