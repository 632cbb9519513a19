package dev.shunt.ep.internal;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Fault;
import dev.shunt.comm.internal.Signals;
import dev.shunt.comm.internal.Watch;
import dev.shunt.device.ShuntException;
import dev.shunt.ep.kernels.internal.Operation;
import org.jspecify.annotations.Nullable;

/** Turns what kernels have reported into exceptions. */
final class FaultReporter {
    private final int rank;
    private final Watch watch;

    FaultReporter(int rank, Watch watch) {
        this.rank = rank;
        this.watch = watch;
    }

    void throwIfFailed() {
        throwIfPresent(watch.fatalFault());
        if (watch.isAborted()) {
            throw new ShuntException("rank " + rank + ": " + watch.abortReason());
        }
    }

    void throwIfInputWasBad() {
        throwIfPresent(watch.takeInputFault());
    }

    private void throwIfPresent(@Nullable Fault fault) {
        if (fault != null) {
            throw new ShuntException("rank " + rank + ": " + describe(fault));
        }
    }

    private String describe(Fault fault) {
        Operation operation = Operation.of(fault.operation());
        return switch (fault.kind()) {
            case TIMEOUT ->
                operation + " waited " + Deadline.describe(watch.timeout()) + " for rank " + fault.subject() + " ("
                        + Signals.describeWait(fault.seen(), fault.expected()) + "); it has died or did not call "
                        + operation;
            case ABORTED ->
                operation + " was aborted while it waited for rank " + fault.subject() + ": " + watch.abortReason();
            case OUT_OF_STEP ->
                operation + " on handle " + Operation.handleOf(fault.expected()) + " met rank " + fault.subject()
                        + " in " + Operation.of(fault.seen()) + " on handle " + Operation.handleOf(fault.seen())
                        + "; every rank must make the same calls on a lane, in the same order";
            case BAD_ID ->
                "token " + fault.subject() + " has expert id " + fault.seen() + ", but ids must be from 0 to "
                        + (fault.expected() - 1) + ", or -1 for no route; it was skipped, and the step finished";
            case OVERFLOW ->
                fault.seen() + " rows were routed here, but the handle's capacity is " + fault.expected()
                        + "; the last were dropped, and the step finished. Raise it, or allow this with Overflow.DROP";
            case MISFIT ->
                operation + " was replayed with tensors of " + fault.seen()
                        + " received rows, or for another batch, but"
                        + " the handle's routing is now of " + fault.subject() + " tokens and " + fault.expected()
                        + " rows; capture route in the same graph, with a fixed capacity";
        };
    }
}
