package dev.shunt.bench.ep;

import dev.shunt.bench.timing.Evictor;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.test.harness.ep.StepMemory;
import java.lang.System.Logger.Level;
import java.util.Optional;
import java.util.function.Supplier;

/** Fits a run of {@code ep_bench} to the memory that its ranks have. */
public record Sizing(BenchFlags flags, int ranks) {
    /** What was asked for; or if that does not fit, and the flags leave it open, something that does. */
    public Setup fitting(RankLauncher launcher, EpConfig fullSize, Supplier<EpConfig> small) {
        double room = launcher.freeBytesPerRank(ranks) * 0.8;
        Setup asked = new Setup(fullSize, flags.options().usage().withSplit(flags.split()));
        if (bytesPerRank(asked) <= room) {
            return asked;
        }
        if (flags.options().isHighThroughput() && !flags.options().namesACapacity()) {
            Setup exact = new Setup(fullSize, asked.usage().withExactRows(true));
            if (flags.options().namesASize() || bytesPerRank(exact) <= room) {
                System.getLogger("dev.shunt")
                        .log(Level.INFO, "the worst case does not fit, so rows are allocated exactly");
                return exact;
            }
        }
        return flags.options().namesASize() ? asked : new Setup(small.get(), asked.usage());
    }

    public long bytesPerRank(Setup setup) {
        EpConfig config = setup.config();
        long floor = (1L + config.topK())
                * config.maxTokens()
                * config.hidden()
                * config.dtype().bytes();
        long buffers = (flags.baseline() ? 4 * floor : 0)
                + (flags.timing() == Timing.OPERATIONS ? 0 : floor)
                + (flags.timing() == Timing.IN_LAYER ? Evictor.BYTES : 0);
        long worstCase = StepMemory.of(config, ranks, flags.options().handle(config.hidden()), Optional.empty());
        if (!setup.usage().exact()) {
            return worstCase + floor + buffers;
        }
        return StepMemory.of(
                        config,
                        ranks,
                        flags.options().handle(config.hidden()),
                        Optional.of(flags.workload().batch(config, ranks, 1)))
                + floor
                + buffers;
    }
}
