package dev.shunt.reshard.internal.plan;

import java.util.function.BiPredicate;

/** Bytes from each rank to each rank. */
public final class Traffic {
    private final int ranks;
    private final long[][] bytes;

    public Traffic(int ranks) {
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

    /** Adds the other's bytes, or if {@code backwards}, as many the other way. */
    public Traffic addAll(Traffic other, boolean backwards) {
        for (int from = 0; from < ranks; from++) {
            for (int to = 0; to < other.bytes[from].length; to++) {
                add(backwards ? to : from, backwards ? from : to, other.bytes[from][to]);
            }
        }
        return this;
    }
}
