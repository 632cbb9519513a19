package dev.shunt.checkpoint.internal.role;

import java.util.List;
import java.util.Optional;

/**
 * How tensor parallelism divides a tensor.
 *
 * @param parts that lie one after another along the axis, of each of which a rank gets its share
 * @param transposed whether the columns of a weight, and not its rows, are its outputs
 */
public record Split(Axis axis, List<Part> parts, boolean transposed) {
    public static final Split NONE = along(Axis.NONE);

    /** Rows are the first dimension after that of the experts, and columns the second. */
    public enum Axis {
        ROWS,
        COLUMNS,
        NONE
    }

    /**
     * A part of a fused tensor.
     *
     * @param heads the keys of the configuration that may count them; none if it can be cut anywhere
     * @param headSize the key of a head's size, where the parts' differ
     * @param repeats whether ranks that outnumber the heads share them
     */
    public record Part(List<String> heads, Optional<String> headSize, boolean repeats) {
        static final Part EQUAL = new Part(List.of(), Optional.empty(), false);
        static final Part QUERY_HEADS = new Part(List.of("num_attention_heads"), Optional.empty(), false);
        static final Part KV_HEADS =
                new Part(List.of("num_key_value_heads", "num_attention_heads"), Optional.empty(), true);
    }

    static Split along(Axis axis) {
        return new Split(axis, List.of(), false);
    }

    /** A bias has an element for each output. Where the inputs are split, every rank has all of it. */
    Split ofBias() {
        return axis == (transposed ? Axis.COLUMNS : Axis.ROWS) ? new Split(Axis.ROWS, parts, false) : NONE;
    }
}
