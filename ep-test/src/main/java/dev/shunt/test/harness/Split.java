package dev.shunt.test.harness;

import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Received;

/** Which operations are split into a send and {@code complete}. */
public enum Split {
    NONE,
    DISPATCH,
    COMBINE,
    BOTH;

    public void dispatch(EpHandle handle, Tensor tokens, Received received, Stream stream) {
        if (this == DISPATCH || this == BOTH) {
            handle.sendDispatch(tokens, received, stream);
            handle.complete(stream);
        } else {
            handle.dispatch(tokens, received, stream);
        }
    }

    public void combine(EpHandle handle, Tensor expertOutput, Tensor output, Stream stream) {
        if (this == COMBINE || this == BOTH) {
            handle.sendCombine(expertOutput, output, stream);
            handle.complete(stream);
        } else {
            handle.combine(expertOutput, output, stream);
        }
    }
}
