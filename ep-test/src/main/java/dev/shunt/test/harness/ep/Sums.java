package dev.shunt.test.harness.ep;

import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.CombineInput;
import dev.shunt.test.harness.check.GuardedTensor;
import dev.shunt.test.harness.quant.Recipes;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.Reference;
import dev.shunt.test.reference.SumOrder;
import dev.shunt.test.reference.Token;
import java.util.List;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/** The guarded tensors that combine has on the tokens' side, and what its output must hold. */
final class Sums {
    private final Extras extras;
    private final Encoder encoder;
    private final Reference reference;
    private final Element outputElement;
    private final GuardedTensor output;
    private final GuardedTensor addend;
    private final GuardedTensor lateWeights;
    private List<Token> own = List.of();

    Sums(GroupFixture fixture, Usage usage, Encoder encoder, DType dtype, int maxTokens) {
        this.encoder = encoder;
        extras = usage.extras();
        reference = encoder.reference();
        DType outputType = extras.widened() ? DType.FP32 : dtype;
        outputElement = Recipes.elementOf(outputType);
        output = fixture.allocate("output", usage, outputType, maxTokens, reference.hidden());
        addend = fixture.allocate("the addend", usage, dtype, extras.addends() > 0 ? maxTokens : 0, reference.hidden());
        lateWeights =
                fixture.allocate("combine's weights", usage, DType.FP32, hasWeights() ? maxTokens : 0, encoder.topK());
    }

    void load(List<Token> tokens) {
        own = tokens;
        List.of(output, addend, lateWeights).forEach(GuardedTensor::poison);
        if (hasWeights()) {
            lateWeights.write(
                    0, encoder.weights(own.stream().map(Token::lateWeights).toList()));
        }
        for (int index = 0; index < extras.addends(); index++) {
            int which = index;
            (which == 0 ? addend : output)
                    .writeRows(0, own.size(), token -> elementOf(which).bytesOf(addendOf(own.get(token), which)));
        }
    }

    CombineInput inputWith(Tensor expertOutput) {
        CombineInput input = CombineInput.of(expertOutput);
        input = hasWeights() ? input.withWeights(lateWeights.tensor().slice(0, own.size())) : input;
        input = extras.addends() > 0 ? input.plus(addend.tensor().slice(0, own.size())) : input;
        return extras.addends() > 1 ? input.plus(output()) : input;
    }

    Tensor output() {
        return output.tensor().slice(0, own.size());
    }

    /** With room for a full batch. */
    Tensor wholeOutput() {
        return output.tensor();
    }

    /** The order of a combine that is given {@link #inputWith}, from that of one that is given no weights. */
    SumOrder orderFrom(SumOrder usual) {
        return hasWeights() ? usual.withLateWeights() : usual;
    }

    void check(SumOrder order, UnaryOperator<Token> counted) {
        output.expectRows(0, own.size(), output.tensor().size(0), index -> {
            float[] sum = reference.sum(counted.apply(own.get(index)), order);
            for (int which = 0; which < extras.addends(); which++) {
                float[] added = elementOf(which).decode(addendOf(own.get(index), which));
                IntStream.range(0, sum.length).forEach(column -> sum[column] += added[column]);
            }
            return outputElement.bytesOf(outputElement.encode(sum));
        });
        List.of(output, addend, lateWeights).forEach(GuardedTensor::expectGuardsIntact);
    }

    private boolean hasWeights() {
        return extras.weights().includesCombine();
    }

    private Element elementOf(int which) {
        return which == 0 ? reference.element() : outputElement;
    }

    private int[] addendOf(Token token, int which) {
        return token.addend(which, elementOf(which), reference.hidden());
    }
}
