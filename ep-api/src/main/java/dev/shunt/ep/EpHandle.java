package dev.shunt.ep;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.ScaleLayout;

/**
 * The routing of one batch: {@link #route}, {@link #dispatch}, your experts, {@link #combine}.
 *
 * <p>Every rank makes the same dispatch and combine calls on a lane, in the same order, and calls on one lane must be
 * ordered by their streams. With high throughput that includes {@code route}. A call that throws has launched nothing
 * and changed nothing, so the rank can call again and its peers still finish.
 *
 * <p>B is this step's number of tokens, from 0 to {@code maxTokens}, and may differ between ranks. N is the number of
 * rows in a high-throughput tensor on the experts' side: at least the handle's capacity, or what {@link #receivedRows}
 * has said since the last {@code route}.
 */
public sealed interface EpHandle extends AutoCloseable permits AbstractHandle {
    /**
     * What {@link #dispatch} fills, with the tokens in a window and any ids as INT32.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    default Received allocateReceived() {
        return allocateReceived(ScaleLayout.ROW_MAJOR);
    }

    /**
     * The same, with any scales in this layout.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Received allocateReceived(ScaleLayout scaleLayout);

    /**
     * What {@link #combine} reads, in a window, so that peers can read it without staging.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Tensor allocateExpertOutput();

    /**
     * High throughput. With this many rows, which may differ between ranks, instead of the capacity.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    default Received allocateReceived(long rows) {
        return allocateReceived(rows, ScaleLayout.ROW_MAJOR);
    }

    /**
     * High throughput. The same, with any scales in this layout.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Received allocateReceived(long rows, ScaleLayout scaleLayout);

    /**
     * High throughput. With this many rows.
     *
     * @apiNote Collective. It blocks and allocates, and cannot be captured.
     */
    Tensor allocateExpertOutput(long rows);

    /**
     * Sets the routing of the calls that follow. Both tensors may be reused once the stream has passed the first
     * dispatch, or with high throughput this call, which exchanges the routing and fills {@link #counts()}.
     *
     * @param ids {@code [B, K]}, INT32 or INT64. -1 is no route. A repeated id delivers the token once, with the
     *     weights added. Any other id that names no expert is skipped, and reported by a later {@code route} or
     *     {@link EpGroup#checkErrors()}.
     * @param weights {@code [B, K]}, FP32
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void route(Tensor ids, Tensor weights, Stream stream);

    /**
     * The same, for weights that are not known yet, or never needed. Any received weights count each entry as 1. If
     * the handle applies weights, give them to combine.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void route(Tensor ids, Stream stream);

    /** High throughput. Always the same tensors, which each {@link #route} fills again. */
    RowCounts counts();

    /**
     * High throughput. Waits for the stream, and returns how many rows this rank receives: its total, or the capacity
     * if that is less. Tensors of that many rows then do until the next {@link #route}.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    long receivedRows(Stream stream);

    /**
     * Sends each of {@code tokens}, {@code [B, H]}, to its experts, and receives this rank's. The tokens may be a
     * {@link Tensor#sliceColumns}.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void dispatch(Tensor tokens, Received received, Stream stream);

    /**
     * The same, on a handle {@link HandleConfig#withForwardedDispatch}: payload and scales arrive untouched.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void dispatch(Quantized tokens, Received received, Stream stream);

    /**
     * Returns the experts' outputs to their tokens' ranks and sums them. The result has the same bits on every run, in
     * any batch.
     *
     * @param expertOutput shaped as {@link Received#tokens()}, which it may be
     * @param output {@code [B, H]}, of the same type; or FP32, for no last rounding
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void combine(Tensor expertOutput, Tensor output, Stream stream);

    /**
     * Expert-major: the same, multiplying each row by one of {@code weights}, {@code [B, K]} of FP32, whatever the
     * handle and {@code route} have said. All ranks give weights, or none. They hold for this call alone.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void combine(Tensor expertOutput, Tensor weights, Tensor output, Stream stream);

    /**
     * Either of those, with any addends.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void combine(CombineInput input, Tensor output, Stream stream);

    /**
     * The half of {@link #dispatch} that waits for no one. With low latency, {@code tokens} may be reused once the
     * stream has passed it, and {@link #complete} fills {@code received}. With high throughput it sends what staging
     * holds, and both are in use until {@code complete}.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendDispatch(Tensor tokens, Received received, Stream stream);

    /**
     * The same, for tokens that are forwarded with their scales.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendDispatch(Quantized tokens, Received received, Stream stream);

    /**
     * The half of {@link #combine} that waits for no one. The same holds for its two tensors.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendCombine(Tensor expertOutput, Tensor output, Stream stream);

    /**
     * The same, with weights. It sends those, and the rows follow in {@link #complete}; so with either algorithm
     * {@code expertOutput} is in use until then.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendCombine(Tensor expertOutput, Tensor weights, Tensor output, Stream stream);

    /**
     * Either of those, with any addends, which {@link #complete} reads.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendCombine(CombineInput input, Tensor output, Stream stream);

    /**
     * High throughput: the backward pass of {@link #combine}. Sends each of {@code outputGradients}, {@code [B, H]},
     * to the rows of {@code rowGradients}, {@code [N, H]}, that its token became. No weight is sent or applied, and
     * nothing is quantized.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void dispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream);

    /**
     * The same, quantizing the gradients as the handle's dispatch does its tokens.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void dispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream);

    /**
     * The same, forwarding gradients with their scales as the handle's dispatch does its tokens.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void dispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream);

    /**
     * High throughput: the backward pass of {@link #dispatch}. Sums the gradients of each token's rows, with no
     * weights, and returns those of its weights: the same for each entry of a repeated id, and 0 for one with no row.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void combineBackward(Gradients ofRows, Gradients ofTokens, Stream stream);

    /**
     * The half of {@link #dispatchBackward} that waits for no one.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendDispatchBackward(Tensor outputGradients, Tensor rowGradients, Stream stream);

    /**
     * The same, for gradients that are to be quantized.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendDispatchBackward(Tensor outputGradients, Quantized rowGradients, Stream stream);

    /**
     * The same, for gradients that are forwarded with their scales.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendDispatchBackward(Quantized outputGradients, Quantized rowGradients, Stream stream);

    /**
     * The half of {@link #combineBackward} that waits for no one.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void sendCombineBackward(Gradients ofRows, Gradients ofTokens, Stream stream);

    /**
     * Finishes the pending send. Until then the lane takes no other operation, and holds no SM.
     *
     * @apiNote Every rank enqueues it. It neither synchronizes nor allocates, and may be captured.
     */
    void complete(Stream stream);

    /** Where this handle's experts are now. At first it is the group's, without any ranks that have no process. */
    Placement placement();

    /**
     * Serves another placement, with the same slots, from the next {@link #route} on, in captured graphs too. The
     * caller has put each expert's weights in its slots; {@code dev.shunt.ep.balance.Rebalancer} does both. Call it
     * between steps. It synchronizes the device.
     *
     * @apiNote Collective. It blocks, and cannot be captured.
     */
    void setPlacement(Placement next);

    /**
     * What this rank has counted on this handle since {@link #resetCounters}, if the group counts. Its waits are the
     * whole group's.
     *
     * @apiNote Not collective. It synchronizes with the stream, and cannot be captured.
     */
    Counters counters(Stream stream);

    /**
     * Starts those rows and bytes from zero. The group's go on.
     *
     * @apiNote Not collective. It neither synchronizes nor allocates, and may be captured.
     */
    void resetCounters(Stream stream);

    /**
     * The handle's memory goes back to the group: for a later handle, unless another framework has captured this one.
     *
     * @apiNote Not collective. It may wait for work in flight, and cannot be captured.
     */
    @Override
    void close();
}
