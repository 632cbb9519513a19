package dev.shunt.test.suite;

import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.Rig;
import dev.shunt.test.harness.Split;
import dev.shunt.test.harness.Step;
import dev.shunt.test.harness.Usage;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;

/** What many cases share. */
final class Fixtures {
    static final List<Layout> LAYOUTS = List.of(Layout.EXPERT_MAJOR, Layout.RANK_MAJOR);

    private Fixtures() {}

    /** A small shape. Cases keep its hidden size and top-k unless those are the point, so few kernels are compiled. */
    static EpConfig.Builder small() {
        return EpConfig.lowLatency().experts(32).topK(8).hidden(328).maxTokens(16);
    }

    /** Runs {@code steps} on both layouts, each plain and staged, from a window, and split. */
    static void inEveryMode(Communicator communicator, EpConfig.Builder config, BiConsumer<Rig, Step> steps) {
        inEveryMode(communicator, config, Usage.PLAIN, steps);
    }

    static void inEveryMode(
            Communicator communicator, EpConfig.Builder config, Usage usage, BiConsumer<Rig, Step> steps) {
        try (Rig rig = new Rig(communicator, config.build())) {
            for (Layout layout : LAYOUTS) {
                Step step = rig.newStep(layout, usage);
                steps.accept(rig, step);
                steps.accept(rig, step.sibling(usage.withWindow(true).withIds(DType.INT32)));
                steps.accept(rig, step.sibling(usage.withSplit(Split.BOTH)));
            }
        }
    }

    /** A case that runs one full batch in every mode. */
    static Case fullBatch(String name, int ranks, EpConfig.Builder config) {
        return new Case(
                name,
                ranks,
                communicator -> inEveryMode(
                        communicator,
                        config,
                        (rig, step) -> step.run(
                                rig.randomBatch(ranks, rig.group().config().maxTokens()))));
    }

    static void sleepMicros(long micros) {
        long endNs = System.nanoTime() + micros * 1000;
        while (System.nanoTime() < endNs) {
            LockSupport.parkNanos(endNs - System.nanoTime());
        }
    }
}
