package dev.shunt.ep;

import dev.shunt.ep.internal.counters.CounterValues;
import java.time.Duration;
import java.util.List;

/** What one rank has counted, for a group or a handle. Immutable: subtract two to see an interval. */
public sealed interface Counters permits CounterValues {
    /**
     * By global id: the tokens of this rank that dispatch routed to each expert. Add the ranks' lists for an expert's
     * whole load.
     */
    List<Long> rows();

    /**
     * By rank: the bytes of this rank's tokens on their way to that rank's experts and back, counting one row for each
     * token and operation, as it is on the wire.
     */
    List<Long> bytes();

    /**
     * By rank: how long this rank's kernels stood waiting for that one. Across nodes, high throughput waits for
     * whichever rank forwards the rows.
     */
    List<Duration> waited();
}
