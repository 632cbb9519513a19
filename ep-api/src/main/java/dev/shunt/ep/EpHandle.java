package dev.shunt.ep;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.internal.Handle;

/**
 * The routing of one batch: {@link #route}, {@link #dispatch}, your experts, {@link #combine}.
 *
 * <p>Every rank makes the same dispatch and combine calls on a lane, in the same order, and calls on one lane must be
 * ordered by their streams. None allocates or synchronizes, and all may be captured in a graph. A call that throws
 * has launched nothing and changed nothing, so the rank can call again and its peers still finish.
 *
 * <p>B is this step's number of tokens, from 0 to {@code maxTokens}, and may differ between ranks.
 */
public sealed interface EpHandle extends AutoCloseable permits Handle {
    /** Collective. What {@link #dispatch} fills, with the tokens in a window and any ids as INT32. */
    Received allocateReceived();

    /** Collective. What {@link #combine} reads, in a window, so that peers can read it without staging. */
    Tensor allocateExpertOutput();

    /**
     * Sets the routing of the calls that follow. Both tensors may be reused once the stream has passed the first
     * dispatch.
     *
     * @param ids {@code [B, K]}, INT32 or INT64. -1 is no route. A repeated id delivers the token once, with the
     *     weights added. Any other id that names no expert is skipped, and reported by a later {@code route} or
     *     {@link EpGroup#checkErrors()}.
     * @param weights {@code [B, K]}, FP32
     */
    void route(Tensor ids, Tensor weights, Stream stream);

    /** Sends each of {@code tokens}, {@code [B, H]}, to its experts, and receives this rank's. */
    void dispatch(Tensor tokens, Received received, Stream stream);

    /**
     * Brings the experts' outputs home and sums them. The result has the same bits on every run, in any batch.
     *
     * @param expertOutput shaped as {@link Received#tokens()}, which it may be
     * @param output {@code [B, H]}
     */
    void combine(Tensor expertOutput, Tensor output, Stream stream);

    /**
     * The half of {@link #dispatch} that waits for no one. {@code tokens} may be reused once the stream has passed it;
     * {@code received} is filled by {@link #complete}.
     */
    void sendDispatch(Tensor tokens, Received received, Stream stream);

    /**
     * The half of {@link #combine} that waits for no one. {@code expertOutput} may be reused once the stream has passed
     * it; {@code output} is filled by {@link #complete}.
     */
    void sendCombine(Tensor expertOutput, Tensor output, Stream stream);

    /** Finishes the pending send. Until then the lane takes no other operation, and holds no SM. */
    void complete(Stream stream);

    /** Not collective. The handle's memory goes back to the group, for a later handle. */
    @Override
    void close();
}
