package dev.shunt.ep.kernels.internal.args;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import java.nio.ByteBuffer;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The tensors of one combine. A handle fills the same one for each call, so that none allocates. */
public final class CombineTensors {
    private static final Tensor NONE = Tensor.wrap(0, DType.UINT8, 0);

    private Tensor input = NONE;
    private @Nullable Tensor weights;
    private List<Tensor> addends = List.of();
    private Tensor output = NONE;

    public CombineTensors set(Tensor expertRows, @Nullable Tensor given, List<Tensor> added, Tensor sums) {
        input = expertRows;
        weights = given;
        addends = added;
        output = sums;
        return this;
    }

    public Tensor input() {
        return input;
    }

    /** Null unless they were given to this call. */
    public @Nullable Tensor weights() {
        return weights;
    }

    public Tensor output() {
        return output;
    }

    /** Whether it does more than round each sum to the type of the rows. */
    public boolean hasEpilogue() {
        return !addends.isEmpty() || output.dtype() != input.dtype();
    }

    public void writeTo(RowArguments tensors, ByteBuffer arguments) {
        tensors.set(arguments, input, output);
        tensors.setEpilogue(arguments, addends, output);
    }
}
