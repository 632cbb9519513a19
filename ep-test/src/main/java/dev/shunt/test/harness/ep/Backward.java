package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Stream;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.Gradients;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.Reference.Row;
import dev.shunt.test.reference.SumOrder;
import dev.shunt.test.reference.Token;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * The backward pass of a loaded high-throughput step. Its tokens stand for the output's gradients, and its experts'
 * output for the gradients of the received rows.
 */
public final class Backward {
    private final Step step;
    private final PackedRows side;
    private final Encoder encoder;
    private final List<Token> own;
    private final GuardedTensor ofRows;
    private final GuardedTensor ofTokens;

    Backward(GroupFixture fixture, Step step, PackedRows side, Encoder encoder, List<Token> own) {
        this.step = step;
        this.side = side;
        this.encoder = encoder;
        this.own = own;
        ofRows = fixture.allocate("the rows' weight gradients", step.usage(), DType.FP32, side.weightsShape());
        ofTokens = fixture.allocate("weight gradients", step.usage(), DType.FP32, own.size(), encoder.topK());
        ofRows.poison();
        ofTokens.poison();
        int rank = fixture.communicator().rank();
        ofRows.write(
                0,
                encoder.weights(side.slots().stream()
                        .map(slot -> gradientsAt(rank, slot))
                        .toList()));
        fixture.stream().synchronize();
    }

    // NaN wherever the value must not matter.
    private float[] gradientsAt(int rank, Optional<Row> slot) {
        Reference reference = encoder.reference();
        if (reference.expertMajor()) {
            return new float[] {
                slot.map(row -> row.token().weightGradient(row.producer())).orElse(Float.NaN)
            };
        }
        float[] gradients = new float[encoder.topK()];
        Arrays.fill(gradients, Float.NaN);
        Token token = slot.orElseThrow().token();
        reference
                .choicesOn(rank, token)
                .forEach(choice -> gradients[choice.k()] = token.weightGradient(choice.expert()));
        return gradients;
    }

    public void enqueue(Stream stream) {
        Split split = step.usage().split();
        split.dispatchBackward(step.handle(), step.tokens(), side.received().tokens(), stream);
        split.combineBackward(step.handle(), atExperts(), atSource(), stream);
    }

    /** The same, split, with a pause after each send has run. */
    public void enqueueSlowly(Stream stream, Runnable pause) {
        EpHandle handle = step.handle();
        Runnable finish = () -> {
            stream.synchronize();
            pause.run();
            handle.complete(stream);
        };
        handle.sendDispatchBackward(step.tokens(), side.received().tokens(), stream);
        finish.run();
        handle.sendCombineBackward(atExperts(), atSource(), stream);
        finish.run();
    }

    private Gradients atExperts() {
        return new Gradients(step.expertOutput(), ofRows.tensor());
    }

    private Gradients atSource() {
        return new Gradients(step.plainOutput(), ofTokens.tensor());
    }

    public void check() {
        step.checkErrors();
        side.checkRowsAlone();
        SumOrder sumOrder = side.sumOrder().backward();
        step.checkPlainOutput(sumOrder);
        ofTokens.expectAll(encoder.weights(own.stream()
                .map(token -> encoder.reference().weightGradients(token, sumOrder))
                .toList()));
        List.of(ofRows, ofTokens).forEach(GuardedTensor::expectGuardsIntact);
    }
}
