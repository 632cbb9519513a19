package dev.shunt.ep;

import static java.util.Objects.requireNonNull;

import dev.shunt.device.Tensor;
import dev.shunt.ep.config.Layout;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** The tensors that dispatch fills. Rows past a count are left untouched. See {@link Layout} for the letters. */
public final class Received implements AutoCloseable {
    private final Layout layout;
    private final Tensor tokens;
    private final Tensor counts;
    private final @Nullable Tensor ids;
    private final @Nullable Tensor weights;

    private Received(Layout layout, Tensor tokens, Tensor counts, @Nullable Tensor ids, @Nullable Tensor weights) {
        this.layout = layout;
        this.tokens = requireNonNull(tokens);
        this.counts = requireNonNull(counts);
        this.ids = ids;
        this.weights = weights;
    }

    /**
     * Your own tensors, in any memory of the device.
     *
     * @param tokens {@code [L, R·T, H]}
     * @param expertCounts {@code [L]}, INT32
     */
    public static Received expertMajor(Tensor tokens, Tensor expertCounts) {
        return new Received(Layout.EXPERT_MAJOR, tokens, expertCounts, null, null);
    }

    /**
     * Your own tensors, in any memory of the device.
     *
     * @param tokens {@code [R, T, H]}
     * @param rankCounts {@code [R]}, INT32
     * @param ids {@code [R, T, K]}, INT32 or INT64
     * @param weights {@code [R, T, K]}, FP32
     */
    public static Received rankMajor(Tensor tokens, Tensor rankCounts, Tensor ids, Tensor weights) {
        return new Received(Layout.RANK_MAJOR, tokens, rankCounts, requireNonNull(ids), requireNonNull(weights));
    }

    public Layout layout() {
        return layout;
    }

    public Tensor tokens() {
        return tokens;
    }

    /** Expert-major: the rows that each local expert received. */
    public Tensor expertCounts() {
        return present(layout == Layout.EXPERT_MAJOR ? counts : null, "expertCounts");
    }

    /** Rank-major: the rows that each rank sent here. */
    public Tensor rankCounts() {
        return present(layout == Layout.RANK_MAJOR ? counts : null, "rankCounts");
    }

    /** Rank-major: each row's top-k ids; -1 where the entry is not routed here, and past the count. */
    public Tensor ids() {
        return present(ids, "ids");
    }

    /** Rank-major: the weights of those ids; 0 where the id is -1. */
    public Tensor weights() {
        return present(weights, "weights");
    }

    private Tensor present(@Nullable Tensor tensor, String name) {
        if (tensor == null) {
            throw new IllegalStateException("the " + layout + " layout has no " + name);
        }
        return tensor;
    }

    /** Closes its tensors. */
    @Override
    public void close() {
        for (Tensor tensor : Arrays.asList(tokens, counts, ids, weights)) {
            if (tensor != null) {
                tensor.close();
            }
        }
    }
}
