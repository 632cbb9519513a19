package dev.shunt.test.reference;

import dev.shunt.test.reference.Batch.Router;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Ways to choose ids. */
public final class Routers {
    private static final int DROP_ONE_IN = 100;

    private Routers() {}

    /** Distinct experts, all equally likely; -1 once there are no more. */
    public static Router uniform(int experts, int topK) {
        return (rank, token, random) -> {
            LongStream chosen = random.longs(0, experts).distinct().limit(Math.min(experts, topK));
            return LongStream.concat(chosen, LongStream.generate(() -> -1))
                    .limit(topK)
                    .toArray();
        };
    }

    /** Distinct experts, the nth most popular chosen in proportion to {@code n^-exponent}. */
    public static Router zipf(int experts, int topK, double exponent) {
        List<Integer> byPopularity =
                new ArrayList<>(IntStream.range(0, experts).boxed().toList());
        Collections.shuffle(byPopularity, new Random(experts));
        return (rank, token, random) -> {
            // The first to ring of exponential clocks, each at its expert's rate, are a sample without replacement.
            double[] logTime = new double[experts];
            Arrays.setAll(logTime, n -> Math.log(-Math.log(1 - random.nextDouble())) + exponent * Math.log(n + 1.0));
            long[] ids = new long[topK];
            for (int k = 0; k < topK; k++) {
                int first = 0;
                for (int n = 1; n < experts; n++) {
                    first = logTime[n] < logTime[first] ? n : first;
                }
                ids[k] = k < experts ? byPopularity.get(first) : -1;
                logTime[first] = Double.POSITIVE_INFINITY;
            }
            return ids;
        };
    }

    /** A fixed pattern that spreads each token over the experts. */
    public static Router striped(int experts, int topK) {
        int stride = Math.max(1, experts / topK);
        return (rank, token, random) -> LongStream.range(0, topK)
                .map(k -> k < experts ? (rank + token + k * stride) % experts : -1)
                .toArray();
    }

    /** Many -1s and repeats, and some tokens with no route at all. */
    public static Router messy(int experts, int topK) {
        return (rank, token, random) -> {
            boolean unrouted = random.nextInt(8) == 0;
            long[] ids = new long[topK];
            for (int k = 0; k < topK; k++) {
                int kind = random.nextInt(5);
                if (unrouted || kind == 0) {
                    ids[k] = -1;
                } else {
                    ids[k] = kind == 1 && k > 0 ? ids[random.nextInt(k)] : random.nextInt(experts);
                }
            }
            return ids;
        };
    }

    /** The same, with one id in a hundred replaced by -1. */
    public static Router dropping(Router router) {
        return (rank, token, random) -> Arrays.stream(router.idsOf(rank, token, random))
                .map(id -> random.nextInt(DROP_ONE_IN) == 0 ? -1 : id)
                .toArray();
    }
}
