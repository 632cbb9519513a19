package dev.shunt.test.sequence;

import dev.shunt.test.sequence.ModelHandle.RouteCall;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The contract of one lane: which calls may run, and with what routing. */
final class Model {
    /**
     * A call, with all that was fixed when it was made or captured.
     *
     * @param size which of the handle's tensors it uses
     * @param route its own for a route; for a dispatch of low latency, the one that it reads, if any
     * @param send the one that a complete finishes
     */
    record Bound(
            Call call,
            ModelHandle handle,
            int size,
            @Nullable RouteCall route,
            @Nullable Bound send) {
        boolean isSameSendAs(@Nullable Bound other) {
            return other != null && call == other.call && handle.steps.equals(other.handle.steps) && size == other.size;
        }

        Bound on(ModelHandle other) {
            return new Bound(call, other, size, route, send);
        }
    }

    private final boolean lowLatency;
    private @Nullable Bound pending;

    Model(boolean lowLatency) {
        this.lowLatency = lowLatency;
    }

    @Nullable
    Bound pending() {
        return pending;
    }

    /** Whether all of one handle's calls may run now, in turn. Nothing changes. */
    boolean allows(List<Bound> calls, boolean eager) {
        Model trial = new Model(lowLatency);
        trial.pending = pending;
        ModelHandle handle = calls.get(0).handle.copy();
        for (Bound call : calls) {
            if (!trial.allows(call.on(handle), eager)) {
                return false;
            }
            trial.run(call.on(handle), eager);
        }
        return true;
    }

    private boolean allows(Bound bound, boolean eager) {
        ModelHandle handle = bound.handle;
        if (handle.closed) {
            return false;
        }
        if (bound.call == Call.COMPLETE) {
            return bound.send != null && bound.send.isSameSendAs(pending);
        }
        if (bound.call == Call.ROUTE && lowLatency) { // it enqueues nothing
            boolean ownIsPending = pending != null && pending.handle.steps.equals(handle.steps);
            return !eager || !(ownIsPending || handle.awaitsCombine);
        }
        if (pending != null || bound.call == Call.ROUTE) {
            return pending == null;
        }
        Routing routing = bound.route == null ? handle.kept : bound.route.routing;
        boolean dispatches = bound.call.dispatches();
        return routing != null
                && routing.size() == bound.size
                && (!handle.workspace || dispatches != handle.awaitsCombine)
                && (dispatches || !eager || !lowLatency || handle.combinable);
    }

    /** For a call that is allowed. */
    void run(Bound bound, boolean eager) {
        ModelHandle handle = bound.handle;
        if (bound.call == Call.ROUTE && lowLatency) {
            if (eager || handle.unread == null) {
                handle.unread = bound.route;
                handle.lastOffered = bound.route;
                handle.combinable = false;
            }
            return;
        }
        if (bound.route != null) {
            handle.kept = bound.route.routing;
            handle.unread = bound.route.equals(handle.unread) ? null : handle.unread;
        }
        if (bound.call != Call.ROUTE && bound.call != Call.COMPLETE) {
            handle.combinable |= bound.call.dispatches();
            handle.awaitsCombine = handle.workspace && bound.call.dispatches();
        }
        pending = bound.call.isSend() ? bound : null;
    }
}
