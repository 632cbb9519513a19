package dev.shunt.ep;

import java.time.Duration;
import java.util.List;

/**
 * What one rank of a group has counted since it was created. Subtract two to see an interval.
 *
 * @param rows by global id: the tokens of this rank that dispatch routed to each expert. Add the ranks' lists for an
 *     expert's whole load
 * @param bytes by rank: the bytes of this rank's tokens on their way to that rank's experts and back, counting one row
 *     for each token and operation, as it is on the wire
 * @param waited by rank: how long this rank's kernels stood waiting for that one. Across nodes, high throughput waits
 *     for whichever rank forwards the rows
 */
public record Counters(List<Long> rows, List<Long> bytes, List<Duration> waited) {
    /** Copies the lists. */
    public Counters {
        rows = List.copyOf(rows);
        bytes = List.copyOf(bytes);
        waited = List.copyOf(waited);
    }
}
