package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Capture;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.ep.kernels.internal.shape.Operation;
import org.jspecify.annotations.Nullable;

/**
 * Holds a handle to the contract of {@code withWorkspace}. Peers write into its received tokens unasked, at the offset
 * of their own, so all ranks must use the one window that they allocated together.
 */
final class Workspace {
    private final CallChecker check;
    private final RoutingState routing;
    private final int rank;
    private @Nullable Tensor tokens;
    private Operation next = Operation.DISPATCH;

    Workspace(CallChecker check, RoutingState routing, int rank) {
        this.check = check;
        this.routing = routing;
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
    void checkBetweenSteps() {
        checkNext(Operation.DISPATCH);
    }

    /** The last check of a call. */
    void takeTurn(Operation operation) {
        checkNext(operation);
        Operation following = operation == Operation.DISPATCH ? Operation.COMBINE : Operation.DISPATCH;
        if (routing.isCapturing()) {
            Capture.onLaunch(() -> next = following);
        } else {
            next = following;
        }
    }

    // Only the kernels know in what order graphs run, and they check it too.
    private void checkNext(Operation operation) {
        if (next != operation && !routing.isCapturing() && !routing.isInForeignGraph()) {
            throw check.wrongState("is out of turn: with a workspace, dispatch and combine alternate; call " + next
                    + " first, or use a handle without withWorkspace");
        }
    }
}
