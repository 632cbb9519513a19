package dev.shunt.ep.internal.handle;

import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.kernels.internal.args.SavedArguments;
import dev.shunt.ep.kernels.internal.shape.Operation;
import java.util.ArrayList;
import java.util.List;

/** A send, and all that its {@code complete} needs. A handle reuses one for its eager calls. */
final class SplitCall {
    final EpHandle handle;
    final SavedArguments arguments = new SavedArguments();

    /** Those that {@code complete} will touch, kept to see that they are still open then. */
    final List<Tensor> tensors = new ArrayList<>(8);

    Operation operation = Operation.DISPATCH;
    int batch;

    SplitCall(EpHandle handle) {
        this.handle = handle;
    }
}
