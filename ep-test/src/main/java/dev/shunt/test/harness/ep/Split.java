package dev.shunt.test.harness.ep;

import static java.util.Objects.requireNonNull;

import dev.shunt.cli.option.Choice;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.ep.CombineInput;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Gradients;
import dev.shunt.ep.Received;
import dev.shunt.quant.Quantized;
import java.util.List;

/** Which operations are split into a send and {@code complete}. */
public enum Split {
    NONE,
    DISPATCH,
    COMBINE,
    BOTH;

    public void dispatch(EpHandle handle, Tensor tokens, Received received, Stream stream) {
        if (includes(DISPATCH)) {
            handle.sendDispatch(tokens, received, stream);
            handle.complete(stream);
        } else {
            handle.dispatch(tokens, received, stream);
        }
    }

    public void dispatch(EpHandle handle, Quantized tokens, Received received, Stream stream) {
        if (includes(DISPATCH)) {
            handle.sendDispatch(tokens, received, stream);
            handle.complete(stream);
        } else {
            handle.dispatch(tokens, received, stream);
        }
    }

    public void combine(EpHandle handle, Tensor expertOutput, Tensor output, Stream stream) {
        if (includes(COMBINE)) {
            handle.sendCombine(expertOutput, output, stream);
            handle.complete(stream);
        } else {
            handle.combine(expertOutput, output, stream);
        }
    }

    /** By the simplest method that takes the input. */
    public void combine(EpHandle handle, CombineInput input, Tensor output, Stream stream) {
        Tensor weights = input.weights().orElse(null);
        boolean simple = input.addends().isEmpty();
        if (simple && weights == null) {
            combine(handle, input.expertOutput(), output, stream);
        } else if (includes(COMBINE)) {
            if (simple) {
                handle.sendCombine(input.expertOutput(), requireNonNull(weights), output, stream);
            } else {
                handle.sendCombine(input, output, stream);
            }
            handle.complete(stream);
        } else if (simple) {
            handle.combine(input.expertOutput(), requireNonNull(weights), output, stream);
        } else {
            handle.combine(input, output, stream);
        }
    }

    public void dispatchBackward(EpHandle handle, Tensor outputGradients, Quantized rowGradients, Stream stream) {
        if (includes(DISPATCH)) {
            handle.sendDispatchBackward(outputGradients, rowGradients, stream);
            handle.complete(stream);
        } else {
            handle.dispatchBackward(outputGradients, rowGradients, stream);
        }
    }

    public void dispatchBackward(EpHandle handle, Quantized outputGradients, Quantized rowGradients, Stream stream) {
        if (includes(DISPATCH)) {
            handle.sendDispatchBackward(outputGradients, rowGradients, stream);
            handle.complete(stream);
        } else {
            handle.dispatchBackward(outputGradients, rowGradients, stream);
        }
    }

    public void dispatchBackward(EpHandle handle, Tensor outputGradients, Tensor rowGradients, Stream stream) {
        if (includes(DISPATCH)) {
            handle.sendDispatchBackward(outputGradients, rowGradients, stream);
            handle.complete(stream);
        } else {
            handle.dispatchBackward(outputGradients, rowGradients, stream);
        }
    }

    public void combineBackward(EpHandle handle, Gradients ofRows, Gradients ofTokens, Stream stream) {
        if (includes(COMBINE)) {
            handle.sendCombineBackward(ofRows, ofTokens, stream);
            handle.complete(stream);
        } else {
            handle.combineBackward(ofRows, ofTokens, stream);
        }
    }

    /** Converts a flag's value. */
    public static final class Names extends Choice<Split> {
        public Names() {
            List.of(values()).forEach(which -> add(which, nameOf(which)));
        }
    }

    private boolean includes(Split operation) {
        return this == operation || this == BOTH;
    }
}
