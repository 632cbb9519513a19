package dev.shunt.test.suite.elastic;

import dev.shunt.comm.Communicator;
import dev.shunt.device.Graph;
import dev.shunt.device.ShuntException;
import dev.shunt.ep.EpHandle;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.ExpertIds;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.placement.Slots;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Placements with replicas, and changing them in place. Every row is checked against the slot that it should reach. */
public record ReplicaCases(Algorithm algorithm) {
    private static final int RANKS = 4;
    private static final int EXPERTS = 32;
    private static final Placement FIRST = Placement.contiguous(RANKS, EXPERTS).withSpareSlots(10);

    public List<Case> all() {
        return List.of(
                new Case("replicas/inEveryMode", RANKS, this::inEveryMode),
                NetworkCases.onNodes("replicas/acrossNodes", RANKS, 2, this::inEveryMode),
                new Case("replicas/graphGoesOnWithEachNewPlacement", RANKS, ranks -> graph(ranks, FIRST)),
                new Case(
                        "replicas/expertsMoveWithNoSpareSlot",
                        RANKS,
                        ranks -> graph(ranks, Placement.contiguous(RANKS, EXPERTS))),
                new Case("replicas/handlesHavePlacementsAndCountersOfTheirOwn", RANKS, this::ownPlacements),
                NetworkCases.onNodes("replicas/takeOverFromAMaskedRank", RANKS, 2, this::takeOver),
                new Case("replicas/graphOnOldRoutingIsAnError", RANKS, this::oldRouting),
                new Case("replicas/mistakesChangeNothing", RANKS, this::mistakes));
    }

    /** Every expert somewhere, and the other slots with replicas of the first few, or empty. */
    static Placement shuffled(Placement like, long seed) {
        Random random = new Random(seed);
        List<Integer> experts =
                new ArrayList<>(IntStream.range(0, like.experts()).boxed().toList());
        random.ints(like.slots() - like.experts(), -1, 4).forEach(experts::add);
        Collections.shuffle(experts, random);
        Iterator<Integer> next = experts.iterator();
        int[][] table = Slots.of(like);
        Arrays.stream(table).forEach(slots -> Arrays.setAll(slots, slot -> next.next()));
        return Placement.ofSlots(like.experts(), table);
    }

    private EpConfig.Builder config(Placement placement) {
        return Fixtures.small(algorithm)
                .maxTokens(40)
                .expertIds(ExpertIds.GLOBAL)
                .placement(placement);
    }

    private static Batch messy(long seed, int... counts) {
        return Batch.generate(seed, counts, Routers.messy(EXPERTS, 8));
    }

    private void inEveryMode(Communicator communicator) {
        Fixtures.inEveryMode(communicator, config(shuffled(FIRST, 1)), (fixture, step) -> {
            step.run(messy(1, 1, 3, 0, 2));
            step.run(messy(2, 40, 0, 17, 33));
            step.runOnKeptRouting(messy(2, 40, 0, 17, 33));
            if (algorithm == Algorithm.HIGH_THROUGHPUT) {
                step.runBackward(messy(2, 40, 0, 17, 33));
            }
        });
    }

    private void graph(Communicator communicator, Placement first) {
        Fixtures.forEachLayout(communicator, config(first), UnaryOperator.identity(), Usage.PLAIN, (fixture, step) -> {
            step.load(fixture.randomBatch(0, 20));
            Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
            for (int seed = 0; seed < 3; seed++) {
                graph.launch(fixture.stream()); // still in flight
                step.handle().setPlacement(shuffled(first, seed));
                step.load(fixture.randomBatch(seed, 20));
                graph.launch(fixture.stream());
                step.check();
            }
        });
    }

    private void ownPlacements(Communicator communicator) {
        try (GroupFixture fixture =
                new GroupFixture(communicator, config(FIRST).counters(true).build())) {
            List<Step> layers = Fixtures.layoutsOf(algorithm).stream()
                    .map(layout -> fixture.newStep(layout, Usage.PLAIN))
                    .toList();
            EpHandle moved = layers.get(1).handle();
            Batch batch = messy(1, 40, 5, 17, 33);
            layers.forEach(layer -> layer.run(batch));
            moved.setPlacement(shuffled(FIRST, 1));
            layers.get(0).handle().resetCounters(fixture.stream());
            layers.forEach(layer -> layer.run(batch));

            Expect.equal(layers.get(0).handle().placement(), FIRST, "the placement that was left alone");
            Expect.equal(
                    layers.get(0).handle().counters(fixture.stream()).rows(),
                    rowsOf(batch, communicator, 1),
                    "the rows since a reset");
            Expect.equal(
                    moved.counters(fixture.stream()).rows(),
                    rowsOf(batch, communicator, 2),
                    "the rows under two placements");
            Expect.equal(fixture.group().counters().rows(), rowsOf(batch, communicator, 4), "the group's rows");
        }
    }

    private static List<Long> rowsOf(Batch batch, Communicator communicator, int steps) {
        return LongStream.range(0, EXPERTS)
                .mapToObj(expert -> steps
                        * batch.of(communicator.rank()).stream()
                                .filter(token -> Arrays.stream(token.ids()).anyMatch(id -> id == expert))
                                .count())
                .toList();
    }

    private void takeOver(Communicator communicator) {
        EpConfig.Builder config = config(
                        shuffled(Placement.contiguous(RANKS, EXPERTS).withSpareSlots(24), 2))
                .masking(true);
        Fixtures.forEachLayout(communicator, config, UnaryOperator.identity(), Usage.PLAIN, (fixture, step) -> {
            step.run(messy(1, 40, 9, 17, 33));
            communicator.barrier();
            if (communicator.rank() != 1) {
                fixture.group().setActiveRanks(Set.of(0, 2, 3));
                step.runWithout(messy(2, 40, 9, 17, 33), Set.of(1));
            }
            fixture.group().readmit();
            step.run(messy(3, 40, 9, 17, 33));
        });
    }

    private void oldRouting(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, config(FIRST).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.run(fixture.randomBatch(1, 5));
            Graph onKeptRouting = fixture.capture(() -> step.combine(fixture.stream()));
            step.handle().setPlacement(shuffled(FIRST, 1));
            Expect.refusal(IllegalStateException.class, () -> step.dispatch(fixture.stream()), "call route first");
            communicator.barrier();
            onKeptRouting.launch(fixture.stream());
            Expect.refusal(ShuntException.class, step::checkErrors, "from before the handle's placement");
        }
    }

    private void mistakes(Communicator communicator) {
        try (GroupFixture fixture = new GroupFixture(communicator, config(FIRST).build())) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            EpHandle handle = step.handle();
            Map<Placement, String> wrong = new LinkedHashMap<>();
            wrong.put(shuffled(FIRST, communicator.rank() / 3), "disagree on the placement");
            wrong.put(FIRST.withSpareSlots(1), "with its slots on each rank");
            wrong.put(FIRST.without(Set.of(1)), "expert 8 has none");
            wrong.forEach((next, cause) ->
                    Expect.refusal(IllegalArgumentException.class, () -> handle.setPlacement(next), cause));
            Expect.refusal(IllegalStateException.class, () -> handle.counters(fixture.stream()), "counters(true)");

            step.load(fixture.randomBatch(1, 5));
            step.route(fixture.stream());
            handle.sendDispatch(step.tokens(), step.received(), fixture.stream());
            Expect.refusal(
                    IllegalStateException.class, () -> handle.setPlacement(shuffled(FIRST, 1)), "call complete first");
            handle.complete(fixture.stream());
            step.combine(fixture.stream());
            step.check();
        }
    }
}
