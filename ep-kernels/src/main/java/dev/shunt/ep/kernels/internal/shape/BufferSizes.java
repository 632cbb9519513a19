package dev.shunt.ep.kernels.internal.shape;

import java.util.Collections;
import java.util.List;

/**
 * The bytes that a handle needs.
 *
 * @param segments of its lane's staging, by rank
 * @param region of the lane's memory that the network can reach, on each rank
 * @param kept of its own, on each rank
 */
public record BufferSizes(List<Long> segments, long region, long kept) {
    /** That of the rank that needs the most. */
    public long segment() {
        return Collections.max(segments);
    }
}
