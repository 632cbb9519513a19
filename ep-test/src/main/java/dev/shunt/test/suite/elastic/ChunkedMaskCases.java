package dev.shunt.test.suite.elastic;

import dev.shunt.comm.Communicator;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.quant.Recipe;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.Extras;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** High throughput with masking. Across nodes, every rank is some source's forwarder. */
public final class ChunkedMaskCases {
    private static final Duration DEADLINE = Duration.ofMillis(1500);
    private static final int[] TWO_NODES = {0, 0, 1, 1, 1};

    private ChunkedMaskCases() {}

    public static List<Case> all() {
        return List.of(
                NetworkCases.onNodes("mask/changesNothingWhileAllAreWell", 4, 4, ChunkedMaskCases::allWell),
                NetworkCases.onNodes("mask/changesNothingAcrossNodes", TWO_NODES, ChunkedMaskCases::allWell),
                NetworkCases.onNodes("mask/ranksAreLeftOutOneByOne", 4, 4, ranks -> oneByOne(ranks, List.of(1, 0, 3))),
                NetworkCases.onNodes(
                        "mask/anotherRankForwardsUntilItsNodeIsGone",
                        TWO_NODES,
                        ranks -> oneByOne(ranks, List.of(2, 0, 3, 4))),
                NetworkCases.onNodes("mask/forwarderThatMissesRouteCostsNoStep", TWO_NODES, ranks -> stops(ranks, 0)),
                NetworkCases.onNodes(
                        "mask/forwarderThatMissesDispatchVoidsOneStep", TWO_NODES, ranks -> stops(ranks, 1)),
                NetworkCases.onNodes("mask/rankThatMissesCombineVoidsOneStep", 4, 4, ranks -> stops(ranks, 2)));
    }

    private static EpConfig.Builder masking() {
        return Fixtures.chunked().masking(true);
    }

    private static Batch batch(Communicator communicator, long seed) {
        return Batch.generate(
                seed, Arrays.copyOf(new int[] {16, 13, 7, 16, 0}, communicator.size()), Routers.messy(32, 8));
    }

    private static void allWell(Communicator communicator) {
        Fixtures.inEveryMode(communicator, masking(), (fixture, step) -> {
            step.run(batch(communicator, 1));
            step.runOnKeptRouting(batch(communicator, 1));
            step.runBackward(batch(communicator, 1));
            Expect.equal(fixture.group().skippedOperations(), 0L, "the skipped operations");
        });
    }

    // With the communicator's long deadline, so nothing here waits one out.
    private static void oneByOne(Communicator communicator, List<Integer> leaving) {
        try (GroupFixture fixture = new GroupFixture(communicator, masking().build())) {
            Usage lateWeights = Usage.PLAIN.with(Extras.NONE.withWeights(Extras.WeightsAt.COMBINE));
            List<Step> steps = List.of(
                    fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withWeightsInCombine(), lateWeights),
                    fixture.newStep(
                            HandleConfig.of(Layout.FLAT).withMaxTokens(16).withQuantizedDispatch(Recipe.mxfp8()),
                            Usage.PLAIN.withSplit(Split.BOTH)));
            Set<Integer> masked = new HashSet<>();
            for (int next : leaving) {
                masked.add(next);
                if (!masked.contains(communicator.rank())) {
                    fixture.group()
                            .setActiveRanks(IntStream.range(0, communicator.size())
                                    .filter(rank -> !masked.contains(rank))
                                    .boxed()
                                    .collect(Collectors.toSet()));
                    steps.forEach(step -> step.runWithout(batch(communicator, next), masked));
                    Expect.equal(fixture.group().skippedOperations(), 0L, "the skipped operations");
                }
                communicator.barrier();
            }
            fixture.group().readmit();
            steps.forEach(step -> step.run(batch(communicator, 9)));
        }
    }

    /** Rank 2 makes only this many of a step's calls, and wakes once the others have gone on. */
    private static void stops(Communicator communicator, int calls) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, masking().timeout(DEADLINE).build())) {
            Step step = fixture.newStep(Layout.FLAT, Usage.PLAIN);
            List<Consumer<Stream>> whole = List.of(step::route, step::dispatch, step::combine);
            boolean stops = communicator.rank() == 2;
            step.load(batch(communicator, 1));
            communicator.barrier();
            if (stops || calls > 0) {
                whole.subList(0, stops ? calls : whole.size()).forEach(call -> call.accept(fixture.stream()));
                step.checkErrors();
            }
            if (!stops) {
                Expect.equal(
                        fixture.group().skippedOperations(), calls == 0 ? 0 : 3L - calls, "the skipped operations");
                if (calls > 0) {
                    step.checkVoid();
                }
                step.runWithout(batch(communicator, 2), Set.of(2));
            }
            communicator.barrier();
            if (stops) {
                whole.get(calls).accept(fixture.stream());
                Expect.refusal(ShuntException.class, step::checkErrors, "found rank 2 masked");
            } else {
                step.runWithout(batch(communicator, 3), Set.of(2));
            }
            fixture.group().readmit();
            step.run(batch(communicator, 4));
        }
    }
}
