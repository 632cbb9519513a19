package dev.shunt.ep;

import dev.shunt.device.Tensor;
import dev.shunt.ep.kernels.internal.args.RowArguments;
import dev.shunt.internal.Require;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/**
 * All that a combine reads. Immutable: each method returns a copy, so make it at set-up. It borrows its tensors.
 *
 * <pre>{@code
 * CombineInput input = CombineInput.of(expertOutput).plus(sharedExpert).plus(residual);
 * }</pre>
 */
public final class CombineInput {
    private final Tensor expertOutput;
    private final Optional<Tensor> weights;
    private final List<Tensor> addends;

    private CombineInput(Tensor expertOutput, Optional<Tensor> weights, List<Tensor> addends) {
        this.expertOutput = expertOutput;
        this.weights = weights;
        this.addends = addends;
    }

    /** The experts' output alone. */
    public static CombineInput of(Tensor expertOutput) {
        return new CombineInput(Require.nonNull(expertOutput, "expertOutput"), Optional.empty(), List.of());
    }

    /** As {@link EpHandle#combine(Tensor, Tensor, Tensor, Stream)} takes them. */
    public CombineInput withWeights(Tensor given) {
        return new CombineInput(expertOutput, Optional.of(Require.nonNull(given, "given")), addends);
    }

    /**
     * Adds a tensor to each token's sum, in FP32 and before its last rounding. There may be two, which are added in
     * order.
     *
     * @param addend {@code [B, H]}, of the tokens' type or FP32. It may be the output itself.
     */
    public CombineInput plus(Tensor addend) {
        List<Tensor> more = new ArrayList<>(addends);
        more.add(Require.nonNull(addend, "addend"));
        if (more.size() > RowArguments.MOST_ADDENDS) {
            throw new IllegalArgumentException("combine takes at most " + RowArguments.MOST_ADDENDS
                    + " addends, but got " + more + "; add two of them first");
        }
        return new CombineInput(expertOutput, weights, List.copyOf(more));
    }

    /** See {@link #of}. */
    public Tensor expertOutput() {
        return expertOutput;
    }

    /** See {@link #withWeights}. */
    public Optional<Tensor> weights() {
        return weights;
    }

    /** See {@link #plus}. */
    public List<Tensor> addends() {
        return addends;
    }
}
