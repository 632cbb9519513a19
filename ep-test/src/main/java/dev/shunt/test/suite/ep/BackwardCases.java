package dev.shunt.test.suite.ep;

import static dev.shunt.test.suite.common.Fixtures.chunked;
import static dev.shunt.test.suite.common.Fixtures.inEveryMode;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Graph;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Backward;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Gradients, bit for bit and against the slope of the forward pass. */
public final class BackwardCases {
    private static final float NUDGE = 1f / 64;
    private static final double TOLERANCE = 1e-3;

    private BackwardCases() {}

    public static List<Case> all() {
        return List.of(
                new Case("backward/withDroppedAndRepeatedIds", 4, BackwardCases::messy),
                new Case("backward/onOneRank", 1, BackwardCases::messy),
                new Case("backward/inAGraph", 3, BackwardCases::inGraph),
                new Case("backward/loopsThroughWindowsWithASlowRank", 3, BackwardCases::slowRank),
                new Case("backward/agreesWithFiniteDifferences", 3, BackwardCases::finiteDifferences));
    }

    static void messy(Communicator communicator) {
        inEveryMode(communicator, chunked(), (fixture, step) -> {
            int[] counts = IntStream.range(0, communicator.size())
                    .map(rank -> rank % 4 == 2 ? 0 : 16 - rank % 3)
                    .toArray();
            Batch batch = Batch.generate(1, counts, Routers.messy(32, 8));
            step.run(batch);
            step.runBackward(batch);
            step.runOnKeptRouting(batch);
        });
    }

    private static void inGraph(Communicator communicator) {
        inEveryMode(communicator, chunked(), (fixture, step) -> {
            step.load(fixture.randomBatch(1, 16));
            Backward backward = step.backward();
            Graph graph = fixture.capture(() -> {
                step.route(fixture.stream());
                backward.enqueue(fixture.stream());
            });
            graph.launch(fixture.stream());
            graph.launch(fixture.stream());
            backward.check();
        });
    }

    private static void slowRank(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, chunked().build())) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.HIGH_THROUGHPUT)) {
                Step zeroCopy = fixture.newStep(layout, Usage.PLAIN.withWindows(Usage.Windows.ALL));
                Batch batch = fixture.randomBatch(1, 16);
                zeroCopy.run(batch);
                for (int round = 0; round < 6; round++) {
                    zeroCopy.load(round % 2 == 0 ? batch.map(Token::withOtherRows) : batch);
                    Backward backward = zeroCopy.backward();
                    if (communicator.rank() == round % 3) {
                        backward.enqueueSlowly(fixture.stream(), () -> Fixtures.sleepMicros(20_000));
                    } else {
                        backward.enqueue(fixture.stream());
                    }
                    zeroCopy.scribbleOn(zeroCopy.tokens());
                    zeroCopy.scribbleOn(zeroCopy.expertOutput());
                    backward.check();
                }
            }
        }
    }

    static void finiteDifferences(Communicator communicator) {
        EpConfig config = chunked()
                .experts(7)
                .topK(3)
                .hidden(5)
                .dtype(DType.FP32)
                .expertIds(ExpertIds.GLOBAL)
                .build();
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            for (Layout layout : Fixtures.layoutsOf(Algorithm.HIGH_THROUGHPUT)) {
                ToyLayer layer = new ToyLayer(fixture, Fixtures.fullest(Algorithm.HIGH_THROUGHPUT, layout));
                List<float[][]> gradients = layer.backward();
                expectSlopes(layer, layer.tokens(), gradients.get(0), "token");
                expectSlopes(layer, layer.weights(), gradients.get(1), "weight");
            }
        }
    }

    // A token's loss depends on no other token, so one column of all of them is nudged at a time.
    private static void expectSlopes(ToyLayer layer, float[][] inputs, float[][] gradients, String name) {
        double largest = 0;
        for (int column = 0; column < inputs[0].length; column++) {
            double[] above = lossesWith(layer, inputs, column, NUDGE);
            double[] below = lossesWith(layer, inputs, column, -NUDGE);
            for (int token = 0; token < inputs.length; token++) {
                double slope = (above[token] - below[token]) / (2 * NUDGE);
                largest = Math.max(largest, Math.abs(slope));
                Expect.that(
                        Math.abs(gradients[token][column] - slope) <= TOLERANCE,
                        "the " + name + " gradient " + gradients[token][column] + " at [" + token + ", " + column
                                + "] is near the slope " + slope);
            }
        }
        Expect.that(largest > 100 * TOLERANCE, "some " + name + " slope is far from zero");
    }

    private static double[] lossesWith(ToyLayer layer, float[][] inputs, int column, float nudge) {
        Arrays.stream(inputs).forEach(row -> row[column] += nudge);
        double[] losses = layer.losses();
        Arrays.stream(inputs).forEach(row -> row[column] -= nudge);
        return losses;
    }
}
