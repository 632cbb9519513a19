package dev.shunt.test.reference;

import dev.shunt.test.reference.Reference.Row;
import java.util.Collections;
import java.util.List;
import java.util.Set;

/**
 * How combine adds up a token's rows.
 *
 * @param nodeOfRank the ranks whose partial sums are added, and rounded, before the rest; numbered from 0
 * @param weighted whether expert-major rows are multiplied by their weights
 * @param dropped rows that never arrived
 */
public record SumOrder(List<Integer> nodeOfRank, boolean weighted, Set<Row> dropped, Compression compression) {
    /** As low latency does. */
    public static SumOrder direct(int ranks, boolean weighted, Compression compression) {
        return new SumOrder(Collections.nCopies(ranks, 0), weighted, Set.of(), compression);
    }

    /** With no weights, and no compression. */
    public SumOrder backward() {
        return new SumOrder(nodeOfRank, false, dropped, Compression.NONE);
    }
}
