package dev.shunt.test.suite.common;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.ep.config.Algorithm;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;

/** What many cases share. */
public final class Fixtures {
    private Fixtures() {}

    /** A small shape. Cases keep its hidden size and top-k unless those are the point, so few kernels are compiled. */
    public static EpConfig.Builder small() {
        return small(Algorithm.LOW_LATENCY);
    }

    /** With high throughput a full batch has more chunks than staging has slots, and the last is partial. */
    public static EpConfig.Builder small(Algorithm algorithm) {
        EpConfig.Builder config = algorithm == Algorithm.LOW_LATENCY
                ? EpConfig.lowLatency()
                : EpConfig.highThroughput().chunkTokens(3);
        return config.experts(32).topK(8).hidden(328).maxTokens(16);
    }

    public static EpConfig.Builder chunked() {
        return small(Algorithm.HIGH_THROUGHPUT);
    }

    public static List<Layout> layoutsOf(Algorithm algorithm) {
        return List.of(Layout.EXPERT_MAJOR, algorithm == Algorithm.LOW_LATENCY ? Layout.RANK_MAJOR : Layout.FLAT);
    }

    /** A handle of that layout with all that it can have: padding, and the weights in combine. */
    public static HandleConfig fullest(Algorithm algorithm, Layout layout) {
        HandleConfig handle = HandleConfig.of(layout);
        return algorithm == Algorithm.HIGH_THROUGHPUT && layout == Layout.EXPERT_MAJOR
                ? handle.withAlignment(4).withWeightsInCombine()
                : handle;
    }

    /** Runs {@code steps} on both layouts, each plain and staged, through windows, and split. */
    public static void inEveryMode(
            Communicator communicator, EpConfig.Builder config, BiConsumer<GroupFixture, Step> steps) {
        inEveryMode(communicator, config, Usage.PLAIN, steps);
    }

    public static void inEveryMode(
            Communicator communicator, EpConfig.Builder config, Usage usage, BiConsumer<GroupFixture, Step> steps) {
        try (GroupFixture fixture = new GroupFixture(communicator, config.build())) {
            Algorithm algorithm = fixture.group().config().algorithm();
            for (Layout layout : layoutsOf(algorithm)) {
                Step step = fixture.newStep(fullest(algorithm, layout), usage);
                steps.accept(fixture, step);
                steps.accept(
                        fixture, step.sibling(usage.withWindows(Windows.ALL).withIds(DType.INT32)));
                steps.accept(fixture, step.sibling(usage.withSplit(Split.BOTH)));
                if (algorithm == Algorithm.LOW_LATENCY) {
                    steps.accept(fixture, step.sibling(usage.withWindows(Windows.INPUTS)));
                } else if (layout == Layout.FLAT) {
                    steps.accept(fixture, step.sibling(usage.withWindows(Windows.EXPERTS_SIDE)));
                }
            }
        }
    }

    /** Runs {@code steps} on the fullest handle of each layout, as {@code change} leaves it. */
    public static void forEachLayout(
            Communicator communicator,
            EpConfig.Builder config,
            UnaryOperator<HandleConfig> change,
            Usage usage,
            BiConsumer<GroupFixture, Step> steps) {
        try (GroupFixture fixture = new GroupFixture(communicator, config.build())) {
            Algorithm algorithm = fixture.group().config().algorithm();
            for (Layout layout : layoutsOf(algorithm)) {
                steps.accept(fixture, fixture.newStep(change.apply(fullest(algorithm, layout)), usage));
            }
        }
    }

    /** A case that runs one full batch in every mode; and with low latency a small one, which goes another way. */
    public static Case fullBatch(String name, int ranks, EpConfig.Builder config) {
        return new Case(
                name,
                ranks,
                communicator -> inEveryMode(communicator, config, (fixture, step) -> {
                    for (int tokens : batchSizesOf(fixture.group().config())) {
                        step.run(fixture.randomBatch(ranks, tokens));
                    }
                }));
    }

    public static List<Integer> batchSizesOf(EpConfig config) {
        return config.algorithm() == Algorithm.LOW_LATENCY
                ? List.of(config.maxTokens(), Math.min(config.maxTokens(), 3))
                : List.of(config.maxTokens());
    }

    public static <T> T pick(SplittableRandom random, List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    public static void sleepMicros(long micros) {
        long endNs = System.nanoTime() + micros * 1000;
        while (System.nanoTime() < endNs) {
            LockSupport.parkNanos(endNs - System.nanoTime());
        }
    }
}
