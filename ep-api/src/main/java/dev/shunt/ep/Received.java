package dev.shunt.ep;

import dev.shunt.device.Tensor;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.Layout;
import dev.shunt.internal.Require;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** The tensors that dispatch fills. Rows past a count are left untouched. See {@link Layout} for the letters. */
public final class Received implements AutoCloseable {
    private final Layout layout;
    private final Algorithm algorithm;
    private final Tensor tokens;
    private final @Nullable Tensor counts;
    private final @Nullable Tensor ids;
    private final @Nullable Tensor weights;
    private final @Nullable Quantized quantized;

    private Received(
            Layout layout,
            Algorithm algorithm,
            Tensor tokens,
            @Nullable Tensor counts,
            @Nullable Tensor ids,
            @Nullable Tensor weights,
            @Nullable Quantized quantized) {
        this.layout = layout;
        this.algorithm = algorithm;
        this.tokens = tokens;
        this.counts = counts;
        this.ids = ids;
        this.weights = weights;
        this.quantized = quantized;
    }

    private static Received of(Layout layout, Algorithm algorithm, Tensor tokens) {
        return new Received(layout, algorithm, Require.nonNull(tokens, "tokens"), null, null, null, null);
    }

    /**
     * Your own tokens alone. Dispatch writes nothing else, unless a {@code with} method gives it somewhere to.
     *
     * @param tokens of three dimensions for low latency, and of two for high throughput
     */
    public static Received of(Layout layout, Tensor tokens) {
        Require.nonNull(layout, "layout");
        Require.nonNull(tokens, "tokens");
        boolean packed = layout == Layout.FLAT || (layout == Layout.EXPERT_MAJOR && tokens.dimensions() == 2);
        return of(layout, packed ? Algorithm.HIGH_THROUGHPUT : Algorithm.LOW_LATENCY, tokens);
    }

    /**
     * Your own tensors for low latency, in any memory of the device.
     *
     * @param tokens {@code [L, R·T, H]}
     * @param expertCounts {@code [L]}, INT32
     */
    public static Received expertMajor(Tensor tokens, Tensor expertCounts) {
        return of(Layout.EXPERT_MAJOR, Algorithm.LOW_LATENCY, tokens)
                .withCounts(Require.nonNull(expertCounts, "expertCounts"));
    }

    /**
     * The same, for a handle whose combine applies no weights.
     *
     * @param weights {@code [L, R·T]}, FP32
     */
    public static Received expertMajor(Tensor tokens, Tensor expertCounts, Tensor weights) {
        return expertMajor(tokens, expertCounts).withWeights(weights);
    }

    /**
     * Your own tensors for low latency, in any memory of the device.
     *
     * @param tokens {@code [R, T, H]}
     * @param rankCounts {@code [R]}, INT32
     * @param ids {@code [R, T, K]}, INT32 or INT64
     * @param weights {@code [R, T, K]}, FP32
     */
    public static Received rankMajor(Tensor tokens, Tensor rankCounts, Tensor ids, Tensor weights) {
        return of(Layout.RANK_MAJOR, tokens)
                .withCounts(Require.nonNull(rankCounts, "rankCounts"))
                .withIds(ids)
                .withWeights(weights);
    }

    /**
     * Your own tensors for high throughput, in the expert-major layout.
     *
     * @param tokens {@code [N, H]}
     * @param weights {@code [N]}, FP32
     */
    public static Received packed(Tensor tokens, Tensor weights) {
        return of(Layout.EXPERT_MAJOR, Algorithm.HIGH_THROUGHPUT, tokens).withWeights(weights);
    }

    /**
     * Your own tensors for high throughput, in the flat layout.
     *
     * @param tokens {@code [N, H]}
     * @param ids {@code [N, K]}, INT32 or INT64
     * @param weights {@code [N, K]}, FP32
     */
    public static Received flat(Tensor tokens, Tensor ids, Tensor weights) {
        return of(Layout.FLAT, tokens).withIds(ids).withWeights(weights);
    }

    /** Low latency: the same tensors, with {@link #expertCounts} or {@link #rankCounts}. */
    public Received withCounts(Tensor counts) {
        Require.nonNull(counts, "counts");
        if (algorithm == Algorithm.HIGH_THROUGHPUT) {
            throw new IllegalArgumentException(
                    "with high throughput route counts the rows, and not dispatch; use EpHandle.counts()");
        }
        return new Received(layout, algorithm, tokens, counts, ids, weights, quantized);
    }

    /** The same tensors, with {@link #ids}, as INT32 or INT64. */
    public Received withIds(Tensor ids) {
        Require.nonNull(ids, "ids");
        if (algorithm == Algorithm.LOW_LATENCY && layout == Layout.EXPERT_MAJOR) {
            throw new IllegalArgumentException(
                    "with low latency an expert-major row has no id, since its expert is its first index; "
                            + "leave the ids out");
        }
        return new Received(layout, algorithm, tokens, counts, ids, weights, quantized);
    }

    /** The same tensors, with {@link #weights}. */
    public Received withWeights(Tensor weights) {
        return new Received(layout, algorithm, tokens, counts, ids, Require.nonNull(weights, "weights"), quantized);
    }

    /**
     * The same tensors, for a dispatch that quantizes or forwards: the tokens are then the payload.
     *
     * @param scales if row-major, shaped as the tokens, with a row's scales as the last dimension
     */
    public Received withScales(Tensor scales, ScaleLayout scaleLayout) {
        Require.nonNull(scales, "scales");
        Require.nonNull(scaleLayout, "scaleLayout");
        return new Received(
                layout, algorithm, tokens, counts, ids, weights, new Quantized(tokens, scales, scaleLayout));
    }

    /** Whether {@link #quantized} may be called. */
    public boolean hasScales() {
        return quantized != null;
    }

    /** The tokens, with their scales. */
    public Quantized quantized() {
        if (quantized == null) {
            throw new IllegalStateException("these tokens have no scales; see HandleConfig.withQuantizedDispatch");
        }
        return quantized;
    }

    /** The one that these tensors are for. */
    public Algorithm algorithm() {
        return algorithm;
    }

    /** The one that these tensors are for. */
    public Layout layout() {
        return layout;
    }

    /** The received rows; with scales, their payload. */
    public Tensor tokens() {
        return tokens;
    }

    /** Whether {@link #expertCounts} or {@link #rankCounts} may be called. */
    public boolean hasCounts() {
        return counts != null;
    }

    /** Low latency, expert-major: the rows that each local expert received. See also {@link EpHandle#counts()}. */
    public Tensor expertCounts() {
        return present(layout == Layout.EXPERT_MAJOR ? counts : null, "expertCounts");
    }

    /** Rank-major: the rows that each rank sent here. */
    public Tensor rankCounts() {
        return present(layout == Layout.RANK_MAJOR ? counts : null, "rankCounts");
    }

    /** Whether {@link #ids} may be called. */
    public boolean hasIds() {
        return ids != null;
    }

    /**
     * Rank-major and flat: each row's top-k ids; -1 where the entry is not routed here, and past the count.
     * Expert-major with high throughput: {@code [N]}, each row's expert; -1 in padding, and past the total.
     */
    public Tensor ids() {
        return present(ids, "ids");
    }

    /** Whether {@link #weights} may be called. */
    public boolean hasWeights() {
        return weights != null;
    }

    /** The weights of those ids, 0 where the id is -1; or if expert-major, of each row. */
    public Tensor weights() {
        return present(weights, "weights");
    }

    private Tensor present(@Nullable Tensor tensor, String name) {
        if (tensor == null) {
            throw new IllegalStateException(
                    "the " + layout + " layout has no " + name + " with " + algorithm + ", or they were left out");
        }
        return tensor;
    }

    /**
     * Closes its tensors.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    public void close() {
        for (Tensor tensor :
                Arrays.asList(tokens, counts, ids, weights, quantized == null ? null : quantized.scales())) {
            if (tensor != null) {
                tensor.close();
            }
        }
    }
}
