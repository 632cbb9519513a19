package dev.shunt.bench.reshard;

import dev.shunt.bench.timing.Samples;
import dev.shunt.bench.timing.Timer;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.BackendStream;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.reshard.Refitter;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.test.reshard.ReshardFixture;
import dev.shunt.test.traffic.LinkTraffic;
import java.util.ArrayList;
import java.util.List;

/** Times whole runs of a refitter, by the host's clock, with their exchanges of versions. */
final class RefitMeter {
    /** The sources, their baseline, and two versions of them to take turns. */
    static final int COPIES_OF_SOURCES = 4;

    private RefitMeter() {}

    /** Collective. */
    static ReshardMeter.Timed time(Timer timer, ReshardFixture fixture, ReshardConfig config, boolean validate) {
        try (Cleanup copies = new Cleanup();
                Refitter refitter = fixture.addTo(Refitter.builder(timer.comm()))
                        .config(config)
                        .changesOnly(Refitter.Memory.DEVICE)
                        .build()) {
            fixture.poisonTargets();
            List<Runnable> loads = List.of(keep(0, timer, fixture, copies), keep(1, timer, fixture, copies));
            List<Refitter.Result> runs = new ArrayList<>();
            Runnable run = () -> runs.add(fixture.refit(refitter, runs.size()));
            run.run();
            Samples time =
                    timer.timeCalls(() -> loads.get((runs.size() + 1) % 2).run(), run);
            Refitter.Result last = runs.get(runs.size() - 1);
            if (validate) {
                fixture.loadSourcesInStep(2);
                run.run();
                fixture.expectTargetsInStep(2);
            }
            return new ReshardMeter.Timed(
                    time,
                    new LinkTraffic.Bytes(last.linkBytes(), last.networkBytes()),
                    refitter.stagingBytes(),
                    0,
                    refitter.baselineBytes());
        }
    }

    /** Loads the sources, and returns what loads the same again quickly. */
    private static Runnable keep(long seed, Timer timer, ReshardFixture fixture, Cleanup owner) {
        fixture.loadSourcesInStep(seed);
        BackendStream stream = (BackendStream) fixture.stream();
        List<Runnable> restores = new ArrayList<>();
        for (Tensor source : fixture.sourceTensors()) {
            long copy = owner.add(timer.comm().device().allocateBytes(source.bytes()), Allocation::release)
                    .address();
            stream.copy(source.address(), copy, source.bytes());
            restores.add(() -> stream.copy(copy, source.address(), source.bytes()));
        }
        return () -> restores.forEach(Runnable::run);
    }
}
