package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.inEveryMode;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Tensor;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.List;

/** Batches at the edges of what routing can be. */
public record RoutingCases(Algorithm algorithm) {

    public List<Case> all() {
        return List.of(
                batches("routing/someRanksSendNothing", Routers.uniform(32, 8), new int[] {32, 0, 16, 0}),
                batches("routing/noTokensAnywhere", Routers.uniform(32, 8), new int[4]),
                batches(
                        "routing/everyTokenToOneExpert",
                        (rank, token, random) -> new long[] {-1, 13, -1, -1, -1, -1, -1, -1},
                        Batch.evenly(4, 32)),
                batches(
                        "routing/everyEntryToOneExpert",
                        (rank, token, random) -> new long[] {9, 9, 9, 9, 9, 9, 9, 9},
                        Batch.evenly(4, 32)),
                batches("routing/droppedAndRepeatedIds", Routers.messy(32, 8), Batch.evenly(4, 32)),
                batches(
                        "routing/smallBatchAfterLargeOneSeesNoStaleRoutes",
                        Routers.uniform(32, 8),
                        Batch.evenly(4, 32),
                        Batch.evenly(4, 1),
                        new int[] {0, 0, 1, 0},
                        new int[4],
                        Batch.evenly(4, 32)),
                new Case("routing/emptyTensorsMayHaveAddressZero", 2, this::addressZero),
                new Case("routing/tokenHasTheSameBitsAloneInABatchAndFromAnotherRank", 4, this::sameBits),
                new Case("routing/weightsAreAppliedWhereTheHandleSays", 3, this::statedWeights),
                new Case("routing/isKeptAfterItsTensorsAreReused", 3, this::kept));
    }

    private void statedWeights(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, small().build())) {
            for (boolean inCombine : new boolean[] {false, true}) {
                Step step = fixture.newStep(
                        HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(inCombine), Usage.PLAIN);
                for (Usage usage : List.of(
                        Usage.PLAIN, Usage.PLAIN.withWindows(Usage.Windows.ALL), Usage.PLAIN.withSplit(Split.BOTH))) {
                    Step sibling = step.sibling(usage);
                    for (int tokens : Fixtures.batchSizesOf(fixture.group().config())) {
                        Batch batch = Batch.generate(tokens, Batch.evenly(3, tokens), Routers.messy(32, 8));
                        sibling.run(batch);
                        sibling.runOnKeptRouting(batch);
                    }
                }
            }
        }
    }

    private Case batches(String name, Batch.Router router, int[]... counts) {
        return new Case(
                name,
                4,
                communicator -> inEveryMode(communicator, small().maxTokens(32), (fixture, step) -> {
                    for (int i = 0; i < counts.length; i++) {
                        step.run(Batch.generate(i, counts[i], router));
                    }
                }));
    }

    private void addressZero(Communicator communicator) {
        inEveryMode(communicator, small(), (fixture, step) -> {
            step.load(fixture.randomBatch(1, new int[] {0, 16}));
            if (communicator.rank() == 0) {
                Tensor nothing = Tensor.wrap(0, DType.BF16, step.tokens().shape());
                step.handle()
                        .route(Tensor.wrap(0, DType.INT64, 0, 8), Tensor.wrap(0, DType.FP32, 0, 8), fixture.stream());
                step.handle().dispatch(nothing, step.received(), fixture.stream());
                step.handle().combine(step.expertOutput(), nothing, fixture.stream());
            } else {
                step.enqueue(fixture.stream());
            }
            step.check();
        });
    }

    // The reference's result is a function of the token alone, so matching it each time is matching each other.
    private void sameBits(Communicator communicator) {
        inEveryMode(communicator, small(), (fixture, step) -> {
            Batch crowd = fixture.randomBatch(7, 15);
            Token token = fixture.randomBatch(8, 1).of(0).get(0);
            for (int home = 0; home < communicator.size(); home++) {
                step.run(with(fixture.randomBatch(0, 0), token, home, 0));
                step.run(with(crowd, token, home, 5 * home));
            }
        });
    }

    private static Batch with(Batch batch, Token token, int rank, int index) {
        List<List<Token>> byRank = new ArrayList<>(batch.byRank());
        List<Token> tokens = new ArrayList<>(batch.of(rank));
        tokens.add(index, token);
        byRank.set(rank, tokens);
        return new Batch(byRank);
    }

    private void kept(Communicator communicator) {
        inEveryMode(communicator, small(), (fixture, step) -> {
            Batch batch = Batch.generate(1, new int[] {16, 3, 11}, Routers.messy(32, 8));
            step.run(batch);
            step.runOnKeptRouting(batch);
        });
    }

    private EpConfig.Builder small() {
        return Fixtures.small(algorithm);
    }
}
