package dev.shunt.test.reference;

import dev.shunt.test.reference.Reference.Row;
import java.util.Collections;
import java.util.List;
import java.util.Set;

/**
 * How combine adds up a token's rows.
 *
 * @param nodeOfRank the ranks whose partial sums are added, and rounded, before the rest; numbered from 0
 * @param weights what expert-major rows are multiplied by
 * @param dropped rows that never arrived
 */
public record SumOrder(List<Integer> nodeOfRank, Weights weights, Set<Row> dropped, Compression compression) {
    public enum Weights {
        NONE,
        ROUTED,
        LATE;

        public static Weights routedIf(boolean applied) {
            return applied ? ROUTED : NONE;
        }
    }

    /** As low latency does. */
    public static SumOrder direct(int ranks, boolean weighted, Compression compression) {
        return new SumOrder(Collections.nCopies(ranks, 0), Weights.routedIf(weighted), Set.of(), compression);
    }

    /** With no weights, and no compression. */
    public SumOrder backward() {
        return new SumOrder(nodeOfRank, Weights.NONE, dropped, Compression.NONE);
    }

    public SumOrder withLateWeights() {
        return new SumOrder(nodeOfRank, Weights.LATE, dropped, compression);
    }
}
