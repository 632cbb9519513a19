package dev.shunt.test.suite.ep;

import dev.shunt.comm.Communicator;
import dev.shunt.ep.Counters;
import dev.shunt.ep.EpGroup;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.reference.Token;
import dev.shunt.test.suite.comm.NetworkCases;
import dev.shunt.test.suite.common.Case;
import dev.shunt.test.suite.common.Fixtures;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** What a group counts, if it is asked to. */
public final class CounterCases {
    private static final int RANKS = 4;
    private static final int SLOW_RANK = 2;
    private static final Duration DELAY = Duration.ofMillis(500);
    private static final int ROW_BYTES = 328 * 2;

    private CounterCases() {}

    public static List<Case> all() {
        Map<String, EpConfig.Builder> configs = new TreeMap<>(Map.of(
                "lowLatency", Fixtures.small(),
                "masking", Fixtures.small().masking(true),
                "highThroughput", Fixtures.chunked()));
        List<Case> cases = new ArrayList<>(List.of(new Case("counters/areOffByDefault", 1, CounterCases::off)));
        configs.forEach((name, config) -> {
            config.counters(true);
            cases.add(NetworkCases.onNodes(
                    "counters/rowsAndBytesAreExact/" + name, RANKS, 2, ranks -> exact(ranks, config)));
            cases.add(NetworkCases.onNodes(
                    "counters/slowRankIsNamed/" + name, RANKS, RANKS, ranks -> slow(ranks, config.build())));
        });
        return cases;
    }

    private static void off(Communicator communicator) {
        try (Communicator quiet = Communicator.builder()
                        .variable("SHUNT_COUNTERS", "")
                        .local(1, communicator.device())
                        .get(0);
                Communicator asked = Communicator.builder()
                        .variable("SHUNT_COUNTERS", "1")
                        .local(1, communicator.device())
                        .get(0)) {
            EpConfig config = Fixtures.small().build();
            Expect.refusal(IllegalStateException.class, EpGroup.create(quiet, config)::counters, "SHUNT_COUNTERS=1");
            Expect.equal(EpGroup.create(asked, config).counters().bytes(), List.of(0L), "a new group's bytes");
        }
    }

    /** A step, one on its kept routing, and a replay of a graph. */
    private static void exact(Communicator communicator, EpConfig.Builder config) {
        Batch batch = Batch.generate(1, new int[] {16, 0, 7, 16}, Routers.messy(32, 8));
        Long[] rows = Collections.nCopies(32, 0L).toArray(Long[]::new);
        Long[] bytes = Collections.nCopies(RANKS, 0L).toArray(Long[]::new);
        Fixtures.inEveryMode(communicator, config, (fixture, step) -> {
            step.run(batch);
            step.runOnKeptRouting(batch);
            step.load(batch);
            fixture.capture(() -> step.enqueue(fixture.stream())).launch(fixture.stream());
            step.check();

            for (Token token : batch.of(communicator.rank())) {
                int[] experts = Arrays.stream(token.ids())
                        .filter(id -> id >= 0)
                        .mapToInt(id -> (int) id)
                        .distinct()
                        .toArray();
                Arrays.stream(experts).forEach(expert -> rows[expert] += 3);
                Arrays.stream(experts)
                        .map(fixture.group().placement()::rankOf)
                        .filter(peer -> peer != communicator.rank())
                        .distinct()
                        .forEach(peer -> bytes[peer] += 3 * 2 * ROW_BYTES);
            }
            Counters counters = fixture.group().counters();
            Expect.equal(counters.rows(), List.of(rows), "rank " + communicator.rank() + ": the rows");
            Expect.equal(counters.bytes(), List.of(bytes), "rank " + communicator.rank() + ": the bytes");
        });
    }

    private static void slow(Communicator communicator, EpConfig config) {
        try (GroupFixture fixture = new GroupFixture(communicator, config)) {
            Step step = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
            step.load(fixture.randomBatch(1, 16));
            long startNs = System.nanoTime();
            communicator.barrier();
            Fixtures.sleepMicros(communicator.rank() == SLOW_RANK ? DELAY.toNanos() / 1000 : 0);
            step.enqueue(fixture.stream());
            step.check();
            Duration elapsed = Duration.ofNanos(System.nanoTime() - startNs);

            List<Duration> waited = fixture.group().counters().waited();
            String seen = "rank " + communicator.rank() + " waited " + waited + " in " + elapsed;
            Expect.equal(waited.get(communicator.rank()), Duration.ZERO, seen + ": its wait for itself");
            Expect.that(Collections.max(waited).compareTo(elapsed) <= 0, "no wait outlasts the step, but " + seen);
            if (communicator.rank() != SLOW_RANK) {
                Expect.equal(waited.indexOf(Collections.max(waited)), SLOW_RANK, seen + ": the slowest");
            }
        }
    }
}
