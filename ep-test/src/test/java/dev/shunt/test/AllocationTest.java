package dev.shunt.test;

import static org.assertj.core.api.Assertions.assertThat;

import com.sun.management.ThreadMXBean;
import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Tensor;
import dev.shunt.ep.CombineInput;
import dev.shunt.ep.config.CombineFormat;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.ep.Usage.Windows;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import java.lang.management.ManagementFactory;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class AllocationTest {
    private static final int STEPS = 200;

    @ParameterizedTest
    @CsvSource({
        "false, EXPERT_MAJOR, PLAIN",
        "false, RANK_MAJOR, PLAIN",
        "true, EXPERT_MAJOR, PLAIN",
        "true, FLAT, PLAIN",
        "false, EXPERT_MAJOR, FP8",
        "true, FLAT, NVFP4"
    })
    void stepAllocatesNothingOnTheHeap(boolean highThroughput, Layout layout, CombineFormat format) {
        EpConfig config = (highThroughput ? EpConfig.highThroughput() : EpConfig.lowLatency())
                .experts(8)
                .topK(2)
                .hidden(64)
                .maxTokens(4)
                .build();
        HandleConfig plain =
                HandleConfig.of(layout).withAlignment(highThroughput && layout == Layout.EXPERT_MAJOR ? 8 : 1);
        HandleConfig handle = format == CombineFormat.PLAIN
                ? plain
                : plain.withQuantizedDispatch(Recipe.mxfp8()).withQuantizedCombine(format);
        new ThreadLauncher(List.of(Device.cpu())).run(2, communicator -> {
            try (GroupFixture fixture = new GroupFixture(communicator, config)) {
                assertAllocatesNothing(stepsOf(fixture, fixture.newStep(handle, Usage.PLAIN.withWindows(Windows.ALL))));
            }
        });
    }

    @Test
    void reshardRunAllocatesNothingOnTheHeap() {
        GlobalTensor tensor = GlobalTensor.ofValues("w", Element.BF16, 8, 8);
        int[] pair = {2};
        List<ReshardEntry> entries = List.of(ReshardEntry.quantized(
                "w",
                Side.from(0, tensor, DType.BF16, pair, 1),
                Side.from(0, tensor, DType.BF16, pair, 0),
                Recipe.mxfp8()));
        new ThreadLauncher(List.of(Device.cpu())).run(2, communicator -> {
            try (ReshardFixture reshardFixture =
                            new ReshardFixture(communicator, entries, ReshardFixture.Memory.PLAIN);
                    Resharder resharder = Resharder.create(communicator);
                    ReshardPlan plan = reshardFixture.plan(resharder).build()) {
                assertAllocatesNothing(() -> {
                    for (int i = 0; i < STEPS; i++) {
                        plan.run(reshardFixture.stream());
                    }
                });
            }
        });
    }

    // The JVM allocates now and then as it links and compiles, so it is the quietest round that counts.
    private static void assertAllocatesNothing(Runnable steps) {
        ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
        long least = Long.MAX_VALUE;
        for (int round = 0; round < 10; round++) {
            long before = threads.getCurrentThreadAllocatedBytes();
            steps.run();
            least = Math.min(least, threads.getCurrentThreadAllocatedBytes() - before);
        }
        assertThat(least).isZero();
    }

    private static Runnable stepsOf(GroupFixture fixture, Step step) {
        step.load(fixture.randomBatch(1, 4));
        Tensor ids = step.ids();
        Tensor weights = step.weights();
        Tensor tokens = step.tokens();
        Tensor output = step.output();
        CombineInput extended = CombineInput.of(step.expertOutput()).plus(output);
        CombineInput input = step.received().layout() == Layout.EXPERT_MAJOR ? extended.withWeights(weights) : extended;
        Graph graph = fixture.capture(() -> step.enqueue(fixture.stream()));
        return () -> {
            for (int i = 0; i < STEPS; i++) {
                Split split = i % 2 == 0 ? Split.NONE : Split.BOTH;
                step.handle().route(ids, weights, fixture.stream());
                split.dispatch(step.handle(), tokens, step.received(), fixture.stream());
                split.combine(step.handle(), step.expertOutput(), output, fixture.stream());
                split.combine(step.handle(), input, output, fixture.stream());
                graph.launch(fixture.stream());
                fixture.group().checkErrors();
            }
        };
    }
}
