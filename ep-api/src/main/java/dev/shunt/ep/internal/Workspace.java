package dev.shunt.ep.internal;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.WorkQueue;
import dev.shunt.ep.kernels.internal.Operation;
import org.jspecify.annotations.Nullable;

/**
 * Holds a handle to the contract of {@code withWorkspace}. Peers write into its received tokens unasked, at the offset
 * of their own, so all ranks must use the one window that they allocated together.
 */
final class Workspace {
    private final CallChecker check;
    private final int rank;
    private @Nullable Tensor tokens;

    // Null once a call has been captured: only the kernels know in what order graphs run, and they check it too.
    private @Nullable Operation next = Operation.DISPATCH;

    Workspace(CallChecker check, int rank) {
        this.check = check;
        this.rank = rank;
    }

    void checkVacant() {
        if (tokens != null && !DenseTensor.of(tokens).isClosed()) {
            throw new IllegalStateException("rank " + rank + ": allocateReceived is on a handle with a workspace,"
                    + " which has one set of received tensors at a time; use those that it gave, or close them first");
        }
    }

    void adopt(Tensor allocated) {
        tokens = allocated;
    }

    void checkTokens(Tensor given) {
        if (tokens == null || given.address() != tokens.address()) {
            throw check.refusal("is on a handle with a workspace, but got received tokens that are not its own; use"
                    + " this handle's allocateReceived, or a handle without withWorkspace");
        }
        check.open("the workspace", tokens);
    }

    /** New routing would leave a dispatch with no combine to follow it. */
    void checkBetweenSteps(Stream stream) {
        checkNext(Operation.DISPATCH, stream);
    }

    /** The last check of a call. */
    void takeTurn(Operation operation, Stream stream) {
        checkNext(operation, stream);
        if (next != null) {
            next = operation == Operation.DISPATCH ? Operation.COMBINE : Operation.DISPATCH;
        }
    }

    private void checkNext(Operation operation, Stream stream) {
        if (next != null && ((WorkQueue) stream).isCapturing()) {
            next = null;
        }
        if (next != null && next != operation) {
            throw check.wrongState("is out of turn: with a workspace, dispatch and combine alternate; call " + next
                    + " first, or use a handle without withWorkspace");
        }
    }
}
