package dev.shunt.reshard.internal.plan;

import java.util.function.BiPredicate;

/** Bytes from each rank to each rank. */
public final class TrafficMatrix {
    private final int ranks;
    private final long[][] bytes;

    public TrafficMatrix(int ranks) {
        this.ranks = ranks;
        bytes = new long[ranks][0];
    }

    public void add(int from, int to, long count) {
        if (bytes[from].length == 0) {
            bytes[from] = new long[ranks];
        }
        bytes[from][to] += count;
    }

    public long between(int from, int to) {
        return bytes[from].length == 0 ? 0 : bytes[from][to];
    }

    /** Over the pairs that pass a test. */
    public long sum(BiPredicate<Integer, Integer> counts) {
        long sum = 0;
        for (int from = 0; from < ranks; from++) {
            for (int to = 0; to < bytes[from].length; to++) {
                sum += counts.test(from, to) ? bytes[from][to] : 0;
            }
        }
        return sum;
    }

    /** As many bytes, the other way. */
    public TrafficMatrix reversed() {
        TrafficMatrix reversed = new TrafficMatrix(ranks);
        for (int from = 0; from < ranks; from++) {
            for (int to = 0; to < bytes[from].length; to++) {
                reversed.add(to, from, bytes[from][to]);
            }
        }
        return reversed;
    }
}
