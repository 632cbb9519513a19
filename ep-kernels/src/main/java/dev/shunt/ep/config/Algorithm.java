package dev.shunt.ep.config;

/** How a group moves tokens. */
public enum Algorithm {
    /** Routing travels with the rows, in one trip, into buffers with room for the worst case. */
    LOW_LATENCY,
    /** Routing goes first, so that rows arrive packed; they follow in chunks, and cross the network once a node. */
    HIGH_THROUGHPUT
}
