package dev.shunt.test;

import static java.util.Objects.requireNonNull;

import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.ResourceUsage;
import dev.shunt.test.harness.stress.Soak;
import dev.shunt.test.reference.Element;
import dev.shunt.test.reference.GlobalTensor;
import dev.shunt.test.reshard.ReshardEntry;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.reshard.Side;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/** {@code ep_test --soak}: many steps, and then many cycles of creating and closing everything. */
record SoakRun(RankLauncher launcher, int ranks, EpConfig config, HandleConfig handle, Usage usage) {
    static final long MOST_STEPS = 1_000_000_000_000L;

    private static final int STEPS_A_CYCLE = 100;
    private static final int MOST_CYCLES = 1000;
    private static final int WARM_UP_CYCLES = 20;

    /** Returns what it found, in words. */
    String run(long steps) {
        AtomicReference<@Nullable Backend> device = new AtomicReference<>();
        launcher.run(ranks, communicator -> {
            device.set(Backend.of(communicator.device()));
            try (GroupFixture fixture = new GroupFixture(communicator, config)) {
                Soak.run(fixture, handle, usage, steps);
            }
        });
        long cycles = Math.min(MOST_CYCLES, Sizes.ceilDiv(steps, STEPS_A_CYCLE));
        cycle(WARM_UP_CYCLES);
        ResourceUsage before = ResourceUsage.of(requireNonNull(device.get()));
        cycle(cycles);
        String growth = ResourceUsage.of(requireNonNull(device.get())).expectLevelWith(before);
        return steps + " steps were right; " + cycles + " cycles of creating and closing left " + growth;
    }

    private void cycle(long count) {
        for (long cycle = 0; cycle < count; cycle++) {
            launcher.run(ranks, this::useEverything);
        }
    }

    private void useEverything(Communicator communicator) {
        GlobalTensor tensor = GlobalTensor.ofValues("w", Element.BF16, 64, 64);
        int[] mesh = {ranks};
        ReshardEntry entry = ReshardEntry.plain(
                "w", Side.from(0, tensor, DType.BF16, mesh, 0), Side.from(0, tensor, DType.BF16, mesh, 1));
        try (GroupFixture fixture = new GroupFixture(communicator, config);
                ReshardFixture reshardFixture =
                        new ReshardFixture(communicator, List.of(entry), ReshardFixture.Memory.PLAIN);
                Resharder resharder =
                        Resharder.create(communicator, ReshardConfig.defaults().withBuckets(2, 1 << 20));
                ReshardPlan plan = reshardFixture.plan(resharder).build()) {
            Step step = fixture.newStep(handle, usage);
            step.load(fixture.randomBatch(1, 1));
            fixture.capture(() -> step.enqueue(fixture.stream())).launch(fixture.stream());
            step.checkErrors();
            plan.run(fixture.stream());
            fixture.stream().synchronize();
            resharder.checkErrors();
            communicator.barrier();
        }
    }
}
