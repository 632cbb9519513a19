package dev.shunt.test.traffic;

import dev.shunt.ep.kernels.internal.launch.RowPath;

/** Counts the bytes that one rank's tokens put on links, payload and headers, as the kernels move them. */
public interface LinkTraffic {
    /**
     * What one operation moves.
     *
     * @param link between any two ranks
     * @param network the part of that between nodes
     */
    record Bytes(long link, long network) {
        public static Bytes of(long withinNodes, long betweenNodes) {
            return new Bytes(withinNodes + betweenNodes, betweenNodes);
        }

        public Bytes plus(Bytes other) {
            return new Bytes(link + other.link, network + other.network);
        }
    }

    Bytes route();

    Bytes dispatch(RowPath path);

    Bytes combine(RowPath path);
}
