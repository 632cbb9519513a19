package dev.shunt.ep;

import dev.shunt.device.Tensor;
import dev.shunt.ep.internal.handle.PlanCounts;

/**
 * What high-throughput {@code route} counted for this rank, as INT32 tensors on the device. They are views of the
 * handle's memory, and close with it: read them in stream order after {@code route}, and never write them. Each has a
 * value for every local expert, unless it says otherwise. With a capacity, only the total and expert-major's sums by
 * rank include what did not fit.
 */
public sealed interface RowCounts permits PlanCounts {
    /** {@code [1]}: the rows that were routed here, with their padding. */
    Tensor total();

    /** The tokens that each expert receives. */
    Tensor expertCounts();

    /** Expert-major: each expert's rows with their padding. */
    Tensor paddedCounts();

    /** Expert-major: each expert's first row. */
    Tensor offsets();

    /**
     * Expert-major: where each expert's rows end, before their padding, as DeepGEMM's {@code use_psum_layout} wants it.
     * Flat: the inclusive prefix sums of {@link #expertCounts}.
     */
    Tensor expertPrefixSums();

    /**
     * {@code [R]}: the tokens from each source rank and those below it. In the flat layout, that is where its rows end.
     */
    Tensor rankPrefixSums();
}
