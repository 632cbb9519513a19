package dev.shunt.ep.config;

/**
 * How received tokens are arranged, with R ranks, L local experts, T {@code maxTokens}, K top-k and hidden size H. Rows
 * are in order of source rank, then token index.
 */
public enum Layout {
    /** {@code [L, R·T, H]}: a row for each expert that a token chose. Combine applies the weights. */
    EXPERT_MAJOR,

    /** {@code [R, T, H]}: one row a token, with ids and weights. The caller weighs and sums its local experts. */
    RANK_MAJOR
}
