package dev.shunt.test.sequence;

import dev.shunt.ep.EpHandle;
import dev.shunt.test.harness.ep.Step;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A handle with tensors for each size of batch, and what the contract says of its state. */
final class ModelHandle {
    /** One call of {@code route}. Calls are told apart by identity, even with the same routing. */
    static final class RouteCall {
        final Routing routing;

        RouteCall(Routing routing) {
            this.routing = routing;
        }
    }

    final List<Step> steps;
    final boolean workspace;
    boolean closed;

    /** Whether a graph's route has run since the last route was called. The next capture then goes on from that. */
    boolean routedByLaunch;

    /** What a combine, or a dispatch with no new routing, would use. */
    @Nullable
    Routing kept;

    // Low latency. The route that the next eager dispatch reads, and the latest of all, if no dispatch has followed it.
    @Nullable
    RouteCall unread;

    @Nullable
    RouteCall latestUnread;

    /** The last that was made or launched to be read, even if it has been. Launching it again makes it unread again. */
    @Nullable
    RouteCall lastOffered;

    /** The latest of all. */
    @Nullable
    RouteCall latest;

    /** Whether a dispatch has run since the last route. */
    boolean combinable;

    /** With a workspace. */
    boolean awaitsCombine;

    ModelHandle(List<Step> steps, boolean workspace) {
        this.steps = steps;
        this.workspace = workspace;
    }

    EpHandle handle() {
        return steps.get(0).handle();
    }

    ModelHandle copy() {
        ModelHandle copy = new ModelHandle(steps, workspace);
        copy.closed = closed;
        copy.kept = kept;
        copy.unread = unread;
        copy.combinable = combinable;
        copy.awaitsCombine = awaitsCombine;
        return copy;
    }
}
