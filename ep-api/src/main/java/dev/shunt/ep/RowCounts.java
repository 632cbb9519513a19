package dev.shunt.ep;

import dev.shunt.device.Tensor;
import dev.shunt.ep.internal.handle.PlanCounts;

/**
 * What high-throughput {@code route} counted for this rank, as INT32 tensors on the device. They are views of the
 * handle's memory, and close with it: read them in stream order after {@code route}, and never write them. Each has a
 * value for every local expert, except the total. With a capacity, only the total includes rows that did not fit.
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
}
