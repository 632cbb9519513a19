package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.signal.SignalLayout;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.Stream;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.check.CheckFailure;
import dev.shunt.test.harness.check.Expect;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The protocol under {@link Scheduler}. {@code -Dshunt.full} tries many more seeds. */
class InterleavingTest {
    private static final int SEEDS = Boolean.getBoolean("shunt.full") ? 200 : 8;
    private static final IntPredicate NOTHING_FORGED = signal -> false;

    /** Each sets up, and returns what the scheduler is to run. */
    enum Scenario {
        TWO_HANDLES_WITH_SPLIT_SENDS(3, 3, lowLatency(), InterleavingTest::twoHandles),
        ZERO_COPY(3, 3, lowLatency(), fixture -> steps(fixture, Layout.EXPERT_MAJOR, Usage.Windows.INPUTS)),
        DIRECT_BY_EXPERT(3, 3, lowLatency(), fixture -> steps(fixture, Layout.EXPERT_MAJOR, Usage.Windows.ALL)),
        DIRECT_BY_RANK(3, 3, lowLatency(), fixture -> steps(fixture, Layout.RANK_MAJOR, Usage.Windows.ALL)),
        MARKED_BESIDE_DIRECT(3, 3, lowLatency(), InterleavingTest::changingBatches),
        WORKSPACE_BY_EXPERT(3, 3, lowLatency(), fixture -> workspace(fixture, Layout.EXPERT_MAJOR)),
        WORKSPACE_BY_RANK(3, 3, lowLatency(), fixture -> workspace(fixture, Layout.RANK_MAJOR)),
        ZERO_COPY_INTO_OUTPUTS(3, 3, chunked(), fixture -> steps(fixture, Layout.FLAT, Usage.Windows.EXPERTS_SIDE)),
        CHUNK_REUSE(3, 3, chunked(), fixture -> steps(fixture, Layout.EXPERT_MAJOR, Usage.Windows.NONE)),
        CHUNK_REUSE_BEHIND_A_FORWARDER(4, 2, chunked(), fixture -> steps(fixture, Layout.FLAT, Usage.Windows.NONE)),
        MASKED_RANK_THAT_WAKES(3, 3, lowLatency().masking(true), InterleavingTest::maskedRank);

        final int ranks;
        final int ranksPerNode;
        final EpConfig config;
        final transient Function<GroupFixture, Runnable> setUp;

        Scenario(int ranks, int ranksPerNode, EpConfig.Builder config, Function<GroupFixture, Runnable> setUp) {
            this.ranks = ranks;
            this.ranksPerNode = ranksPerNode;
            this.config = config.experts(12).topK(3).hidden(16).maxTokens(14).build();
            this.setUp = setUp;
        }
    }

    @ParameterizedTest
    @EnumSource
    void everyOrderGivesTheRightResult(Scenario scenario) {
        Set<List<Integer>> orders = new HashSet<>();
        for (int seed = 0; seed < SEEDS; seed++) {
            int current = seed;
            assertThatCode(() -> orders.add(run(scenario, current, NOTHING_FORGED)))
                    .as("seed " + seed)
                    .doesNotThrowAnyException();
        }
        assertThat(orders).hasSize(SEEDS);
    }

    @Test
    void seedGivesTheSameOrderAgain() {
        Scenario scenario = Scenario.CHUNK_REUSE_BEHIND_A_FORWARDER;
        assertThat(run(scenario, 1, NOTHING_FORGED)).isEqualTo(run(scenario, 1, NOTHING_FORGED));
    }

    @Test
    void missingAcknowledgementOfZeroCopyMemoryIsCaught() {
        assertCaught(Scenario.ZERO_COPY, SignalLayout.DONE);
    }

    @Test
    void missingAcknowledgementOfAChunkIsCaught() {
        assertCaught(Scenario.CHUNK_REUSE_BEHIND_A_FORWARDER, SignalLayout.DRAINED);
    }

    @Test
    void missingSignalOfDirectRowsIsCaught() {
        assertCaught(Scenario.DIRECT_BY_RANK, SignalLayout.ROWS);
    }

    private static void assertCaught(Scenario scenario, int forged) {
        assertThatThrownBy(
                        () -> IntStream.range(0, 12).forEach(seed -> run(scenario, seed, signal -> signal == forged)))
                .isInstanceOf(CheckFailure.class)
                .hasMessageContaining("but should be");
    }

    private static List<Integer> run(Scenario scenario, int seed, IntPredicate forged) {
        Scheduler scheduler = new Scheduler(scenario.ranks, seed, forged);
        Communicator.Builder nodes =
                Communicator.builder().ranksPerNode(scenario.ranksPerNode).variable("SHUNT_TRANSPORT", "tcp");
        new ThreadLauncher(List.of(Device.cpu()), nodes).run(scenario.ranks, communicator -> {
            scheduler.attach(communicator);
            try (GroupFixture fixture = new GroupFixture(communicator, scenario.config)) {
                scheduler.play(communicator.rank(), scenario.setUp.apply(fixture));
                communicator.barrier();
            }
        });
        return scheduler.order();
    }

    private static EpConfig.Builder lowLatency() {
        return EpConfig.lowLatency();
    }

    private static EpConfig.Builder chunked() {
        return EpConfig.highThroughput().chunkTokens(1);
    }

    private static Runnable steps(GroupFixture fixture, Layout layout, Usage.Windows windows) {
        Step step = fixture.newStep(layout, Usage.PLAIN.withWindows(windows));
        return () -> IntStream.range(0, 3).forEach(seed -> {
            step.load(fixture.randomBatch(seed, 14));
            step.route(fixture.stream());
            step.dispatch(fixture.stream());
            step.scribbleOn(step.tokens());
            step.checkDispatch();
            step.combine(fixture.stream());
            step.scribbleOn(step.expertOutput());
            step.check();
        });
    }

    // Up to twelve tokens go marked.
    private static final List<int[]> BATCHES =
            List.of(new int[] {2, 1, 3}, new int[] {14, 2, 13}, new int[] {13, 14, 14}, new int[] {0, 14, 4});

    private static Runnable changingBatches(GroupFixture fixture) {
        List<Step> steps = List.of(Layout.EXPERT_MAJOR, Layout.RANK_MAJOR).stream()
                .map(layout -> fixture.newStep(layout, Usage.PLAIN.withWindows(Usage.Windows.ALL)))
                .toList();
        return () -> BATCHES.forEach(counts -> steps.forEach(step -> step.run(fixture.randomBatch(counts[0], counts))));
    }

    /** The experts write their output over the received rows, and no rank waits for anything but the protocol. */
    private static Runnable workspace(GroupFixture fixture, Layout layout) {
        Step first = fixture.newStep(HandleConfig.of(layout).withWorkspace(), Usage.PLAIN);
        List<Step> steps = new ArrayList<>();
        for (int[] counts : BATCHES) {
            Step step = first.sibling(Usage.PLAIN);
            step.load(fixture.randomBatch(counts[0], counts));
            steps.add(step);
        }
        return () -> IntStream.of(2, 1, 2, 0, 3, 2).mapToObj(steps::get).forEach(Step::runInPlace);
    }

    /** Two take turns on one lane, while a third has a send pending on the other. */
    private static Runnable twoHandles(GroupFixture fixture) {
        Step first = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
        Step second =
                fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withMaxTokens(5), Usage.PLAIN.withSplit(Split.BOTH));
        Step beside = fixture.newStep(HandleConfig.of(Layout.EXPERT_MAJOR).withLane(1), Usage.PLAIN);
        Stream stream = fixture.stream();
        return () -> IntStream.range(0, 2).forEach(seed -> {
            first.load(fixture.randomBatch(seed, 14));
            second.load(fixture.randomBatch(seed + 10, 5));
            beside.load(fixture.randomBatch(seed + 20, 9));
            List.of(first, second, beside).forEach(step -> step.route(stream));
            beside.handle().sendDispatch(beside.tokens(), beside.received(), stream);
            first.dispatch(stream);
            second.dispatch(stream);
            beside.handle().complete(stream);
            beside.handle().sendCombine(beside.expertOutput(), beside.output(), stream);
            first.combine(stream);
            second.combine(stream);
            beside.handle().complete(stream);
            List.of(first, second, beside).forEach(Step::check);
        });
    }

    /** The others mask rank 1 after a step, wherever it has got to. It goes on until it hears of that. */
    private static Runnable maskedRank(GroupFixture fixture) {
        Step large = fixture.newStep(Layout.EXPERT_MAJOR, Usage.PLAIN);
        Step small = fixture.newStep(HandleConfig.of(Layout.RANK_MAJOR).withMaxTokens(4), Usage.PLAIN);
        if (fixture.communicator().rank() == 1) {
            return () -> Expect.refusal(
                    ShuntException.class,
                    () -> IntStream.range(0, 2).forEach(seed -> large.run(fixture.randomBatch(seed, 14))),
                    "rank 1 masked by rank");
        }
        return () -> {
            large.run(fixture.randomBatch(0, 14));
            fixture.group().setActiveRanks(Set.of(0, 2));
            large.runWithout(fixture.randomBatch(1, 14), Set.of(1));
            IntStream.range(2, 5).forEach(seed -> small.runWithout(fixture.randomBatch(seed, 4), Set.of(1)));
        };
    }
}
