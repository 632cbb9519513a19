package dev.shunt.test.suite.quant;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Forwarding;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.quant.ScaleMatrix;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;

/** The recipes and the layouts of scales that matrix kernels want, as dispatch writes them. */
public record FormatCases(Algorithm algorithm) {
    public static final List<Recipe> RECIPES = List.of(
            Recipe.fp8(1, 128).withE8m0Scales(),
            Recipe.mxfp8(),
            Recipe.nvfp4(37.5f),
            Recipe.fp8PerToken(),
            Recipe.fp8(1, Recipe.WHOLE),
            Recipe.fp8PerTensor(0.023f));

    // More than two pieces of a row, and with blocks of 128 a last word of one scale.
    private static final int HIDDEN = 17 * 128;

    public List<Case> all() {
        List<Case> cases = new ArrayList<>();
        for (Recipe recipe : RECIPES) {
            String name = "format/" + recipe.toString().replace(' ', '-');
            cases.add(new Case(name, 3, communicator -> inEveryLayout(communicator, small().hidden(HIDDEN), recipe)));
            cases.add(new Case(
                    name + "/equalsPyTorch",
                    2,
                    communicator -> TorchBytes.checkDispatch(communicator, algorithm, recipe)));
        }
        for (Recipe recipe : List.of(Recipe.nvfp4(1e-3f), Recipe.fp8PerToken())) {
            String name = "format/" + recipe.toString().replace(' ', '-');
            cases.add(new Case(
                    name + "/hidden=38",
                    3,
                    communicator ->
                            inEveryLayout(communicator, small().hidden(38).dtype(DType.FP32), recipe)));
            cases.add(NetworkCases.onNodes(
                    name + "/acrossNodes",
                    new int[] {0, 1, 1},
                    communicator -> inEveryLayout(communicator, small(), recipe)));
        }
        cases.add(new Case("format/tokensAreMeasuredInSeveralChunks", 2, this::manyTokens));
        cases.add(new Case("format/forwardedScalesChangeTheirLayout", 4, this::forwarded));
        return cases;
    }

    private void inEveryLayout(Communicator communicator, EpConfig.Builder config, Recipe recipe) {
        List<ScaleLayout> layouts = recipe.scaleType().bytes() == 1 ? ScaleMatrix.TILED : ScaleMatrix.UNTILED;
        Usage first = Usage.PLAIN.withScales(layouts.get(0));
        Usage second = Usage.PLAIN.withScales(layouts.get(1));
        Fixtures.forEachLayout(
                communicator, config, handle -> handle.withQuantizedDispatch(recipe), first, (fixture, step) -> {
                    Batch batch = fixture.randomBatch(1, 16).map(Token::withVariedOutputs);
                    step.run(batch);
                    if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                        step.sibling(second.withSplit(Split.BOTH)).runScaledBackward(batch);
                    }
                    Batch messy = Batch.generate(2, new int[] {14, 0, 5}, Routers.messy(32, 8));
                    step.sibling(second.withWindows(Usage.Windows.ALL).with(Extras.NONE.withSkippedColumns(8)))
                            .run(messy);
                    Usage own = communicator.rank() == 0 ? Usage.PLAIN : communicator.rank() == 1 ? first : second;
                    step.sibling(own.withMisalignment(true).withSplit(Split.DISPATCH))
                            .run(fixture.randomBatch(3, 3).map(Token::withVariedOutputs));
                });
    }

    private void manyTokens(Communicator communicator) {
        EpConfig.Builder config =
                small().hidden(38).dtype(DType.FP32).maxTokens(1100).maxSms(3);
        Fixtures.forEachLayout(
                communicator,
                config,
                handle -> handle.withQuantizedDispatch(Recipe.fp8PerToken()),
                Usage.PLAIN,
                (fixture, step) -> step.run(fixture.randomBatch(1, new int[] {1100, 2})));
    }

    // With few experts, each has more rows than a swizzled tile.
    private void forwarded(Communicator communicator) {
        Forwarding tokens = new Forwarding(DType.E4M3, DType.E8M0, 11);
        List<ScaleLayout> layouts = List.of(ScaleLayout.values());
        Fixtures.forEachLayout(
                communicator,
                small().experts(9).maxTokens(140),
                handle -> handle.withForwardedDispatch(tokens),
                Usage.PLAIN,
                (fixture, step) -> {
                    for (int shift = 0; shift < 2; shift++) {
                        Usage own = Usage.PLAIN.withScales(layouts.get((communicator.rank() + shift) % layouts.size()));
                        step.sibling(own.withWindows(shift == 0 ? Usage.Windows.NONE : Usage.Windows.ALL))
                                .run(fixture.randomBatch(shift, new int[] {140, 30, 2, 135}));
                    }
                });
    }

    private EpConfig.Builder small() {
        return Fixtures.small(algorithm);
    }
}
