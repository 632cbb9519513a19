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
record SoakRun(RankLauncher machine, int ranks, EpConfig config, HandleConfig handle, Usage usage) {
    static final long MOST_STEPS = 1_000_000_000_000L;

    private static final int STEPS_A_CYCLE = 100;
    private static final int MOST_CYCLES = 1000;
    private static final int WARM_UP_CYCLES = 20;

    /** Returns what it found, in words. */
    String run(long steps) {
        AtomicReference<@Nullable Backend> device = new AtomicReference<>();
        machine.run(ranks, communicator -> {
            device.set(Backend.of(communicator.device()));
            try (GroupFixture rig = new GroupFixture(communicator, config)) {
                Soak.run(rig, handle, usage, steps);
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
            machine.run(ranks, this::useEverything);
        }
    }

    private void useEverything(Communicator communicator) {
        GlobalTensor tensor = GlobalTensor.ofValues("w", Element.BF16, 64, 64);
        int[] mesh = {ranks};
        ReshardEntry errand = ReshardEntry.plain(
                "w", Side.from(0, tensor, DType.BF16, mesh, 0), Side.from(0, tensor, DType.BF16, mesh, 1));
        try (GroupFixture rig = new GroupFixture(communicator, config);
                ReshardFixture trial = new ReshardFixture(communicator, List.of(errand), ReshardFixture.Memory.PLAIN);
                Resharder resharder =
                        Resharder.create(communicator, ReshardConfig.defaults().withBuckets(2, 1 << 20));
                ReshardPlan plan = trial.plan(resharder).build()) {
            Step step = rig.newStep(handle, usage);
            step.load(rig.randomBatch(1, 1));
            rig.capture(() -> step.enqueue(rig.stream())).launch(rig.stream());
            step.checkErrors();
            plan.run(rig.stream());
            rig.stream().synchronize();
            resharder.checkErrors();
            communicator.barrier();
        }
    }
}
