package dev.shunt.ep.internal.handle;

import dev.shunt.comm.internal.failure.Fault;
import dev.shunt.comm.internal.failure.FaultFormatter;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.time.Duration;

/** Puts what the kernels of a group report into words. */
final class EpFaultFormatter implements FaultFormatter {
    private static final String WAY_BACK = "; its results are not valid until every rank calls readmit";

    private static final String OLD_PLACEMENT =
            " was replayed on routing from before the handle's placement or ranks changed;"
                    + " capture route in the same graph";

    private final int rank;

    EpFaultFormatter(int rank) {
        this.rank = rank;
    }

    @Override
    public String nameOf(int operation) {
        return Operation.of(operation).toString();
    }

    @Override
    public String describe(Fault fault, Duration timeout) {
        Operation operation = Operation.of(fault.operation());
        return switch (fault.kind()) {
            case TIMEOUT, ABORTED, GONE ->
                operation + " waited " + Deadline.describe(timeout) + " for rank " + fault.subject() + " ("
                        + SignalLayout.describeWait(fault.seen(), fault.expected()) + "); it has died or did not call "
                        + operation;
            case OUT_OF_STEP ->
                operation + " on handle " + Operation.handleOf(fault.expected()) + " met rank " + fault.subject()
                        + " in " + Operation.of(fault.seen()) + " on handle " + Operation.handleOf(fault.seen())
                        + "; every rank must make the same calls on a lane, in the same order";
            case EVICTED ->
                operation + " found rank " + rank + " masked by "
                        + (fault.subject() == rank ? "its own setActiveRanks" : "rank " + fault.subject()) + WAY_BACK;
            case STALLED ->
                operation + " found that rank " + rank + " had been paused for longer than its deadline of "
                        + Deadline.describe(timeout) + ", and so is masked" + WAY_BACK;
            case OUT_OF_TURN ->
                operation + " on handle " + Operation.handleOf(fault.operation()) + " is out of turn: with a workspace,"
                        + " dispatch and combine alternate, in graphs too; create a new group, and keep to that order";
            case OTHER_BATCH ->
                (int) fault.expected() == -1
                        ? operation + OLD_PLACEMENT
                        : operation + " was replayed for " + fault.seen()
                                + " tokens, but the handle's last dispatch was of " + fault.expected()
                                + "; launch graphs that were captured for the same batch";
            case UNPAIRED ->
                operation + " on handle " + Operation.handleOf(fault.operation())
                        + (fault.subject() == 0
                                ? " was completed, but the send that is pending on its lane, if any, is not its own"
                                : " began while a send was pending on its lane")
                        + "; create a new group, and follow each send with its own complete, in graphs too";
            case UNOFFERED ->
                operation
                        + " must write its rows into its peers' received tokens, since zero-copy is ON and "
                        + "they cannot read its own, but rank "
                        + fault.subject()
                        + " offers none; have the tokens in windows on every rank, or on none and the "
                        + "received tokens on all, or use ZeroCopy.AUTO";
            case BAD_ID ->
                "token " + fault.subject() + " has expert id " + fault.seen() + ", but ids must be from 0 to "
                        + (fault.expected() - 1) + ", or -1 for no route; it was skipped, and the step finished";
            case OVERFLOW ->
                fault.seen() + " rows were routed here, but the handle's capacity is " + fault.expected()
                        + "; the last were dropped, and the step finished. Raise it, or allow this with Overflow.DROP";
            case MISFIT ->
                (int) fault.subject() == -1
                        ? operation + OLD_PLACEMENT
                        : operation + " was replayed with tensors of " + fault.seen()
                                + " received rows, or for another batch, but"
                                + " the handle's routing is now of " + fault.subject() + " tokens and "
                                + fault.expected()
                                + " rows; capture route in the same graph, with a fixed capacity";
        };
    }
}
