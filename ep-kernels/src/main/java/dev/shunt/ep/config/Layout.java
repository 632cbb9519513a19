package dev.shunt.ep.config;

/**
 * How received tokens are arranged, with R ranks, L local experts, T {@code maxTokens}, K top-k and hidden size H. Rows
 * are in order of source rank, then token index.
 */
public enum Layout {
    /**
     * A row for each expert that a token chose. With low latency it is {@code [L, R·T, H]}, and combine applies the
     * weights. With high throughput it is {@code [N, H]}, one expert's rows after another's, and combine applies them
     * on request.
     */
    EXPERT_MAJOR,
    /** Low latency, {@code [R, T, H]}: a row a token, with ids and weights. The caller weighs and sums its experts. */
    RANK_MAJOR,
    /** High throughput, {@code [N, H]}: the same, with no gaps between the sources. */
    FLAT
}
