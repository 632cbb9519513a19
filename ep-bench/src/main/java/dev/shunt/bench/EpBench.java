package dev.shunt.bench;

import dev.shunt.bench.ep.Baseline;
import dev.shunt.bench.ep.BenchFlags;
import dev.shunt.bench.ep.BenchReport;
import dev.shunt.bench.ep.BenchRun;
import dev.shunt.bench.ep.NcclEpFlags;
import dev.shunt.bench.ep.Setup;
import dev.shunt.bench.ep.Sizing;
import dev.shunt.bench.ep.Timing;
import dev.shunt.bench.ep.Workload;
import dev.shunt.bench.timing.Replays;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.option.Choice;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.internal.environment.Settings;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.ep.kernels.internal.mask.RankMask;
import dev.shunt.test.EpOptions;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.StepMemory;
import dev.shunt.test.harness.stress.MaskScenario;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The {@code ep_bench} command. */
@Command(name = "ep_bench", description = "Times dispatch and combine beside the floor: a plain copy of as many bytes.")
public final class EpBench extends BaseCommand {
    private static final EpOptions.Defaults DECODE = new EpOptions.Defaults(128, 7168, 8, 256);
    private static final EpOptions.Defaults PREFILL = new EpOptions.Defaults(4096, 7168, 8, 256);
    private static final EpOptions.Defaults SMALL = new EpOptions.Defaults(128, 1024, 8, 32);

    private static final Duration MASK_DEADLINE = Duration.ofSeconds(2);

    @Mixin
    private RankOptions where;

    @Mixin
    private EpOptions options;

    @Mixin
    private Workload workload;

    @Mixin
    @SuppressWarnings("UnusedVariable") // picocli reads it
    private NcclEpFlags ncclEpFlags;

    @Option(
            names = {"-w", "--warmup"},
            paramLabel = "N",
            description = "Replays before timing; 5 by default.")
    private int warmups = 5;

    @Option(
            names = {"-i", "--iters"},
            paramLabel = "N",
            description = "Timed replays; 9 by default.")
    private int replays = 9;

    @Option(
            names = {"-V", "--validate"},
            description = "After timing, check a step on fresh input, bit for bit.")
    private boolean validate;

    @Option(
            names = "--timing",
            paramLabel = "operations|step|in-layer",
            converter = Timing.Names.class,
            description = "Repeat each operation alone (the default), whole steps (the default with --workspace), or"
                    + " steps between work that empties L2.")
    private @Nullable Timing chosenTiming;

    @Option(
            names = "--split",
            paramLabel = "none|dispatch|combine|both",
            converter = Split.Names.class,
            description = "Which operations are split into a send and complete.")
    private Split split = Split.NONE;

    @Option(
            names = {"-D", "--dispatch-only"},
            description = "Leave combine out.")
    private boolean dispatchOnly;

    @Option(
            names = {"-T", "--mask-test"},
            description =
                    "Use masking. First rank 1 skips a dispatch and rank 3 a combine, and the others must stay right.")
    private boolean maskTest;

    @Option(
            names = "--baseline",
            paramLabel = "nccl",
            converter = BaselineNames.class,
            description =
                    "Also time a plain permute, ncclSend and ncclRecv, and unpermute. Each rank needs its own GPU.")
    private @Nullable String baseline;

    @Option(
            names = "--beside-gemm",
            description = "Also run each operation while cuBLAS does, and say how much each slows the other.")
    private boolean besideGemm;

    @Option(
            names = {"-p", "--profile"},
            description = "Start and stop the CUDA profiler around the timed part.")
    private boolean profile;

    @Option(names = "--json", description = "Print one JSON object a line, and nothing else.")
    private boolean json;

    @Option(names = "--arrow", paramLabel = "FILE", description = "Also write every sample, as an Arrow IPC file.")
    private @Nullable Path arrowFile;

    public static void main(String[] arguments) {
        Commands.runAndExit(new EpBench(), arguments);
    }

    @Override
    protected int execute() {
        Replays counts = Replays.of(warmups, "--iters", replays);
        if (!options.isHighThroughput()) {
            refuse("needs -a ht", "--dynamic-tokens", "--weights-in-combine", "--chunk-tokens");
            ignore("low latency always has room for the worst case", "--max-recv-token-slots-per-rank");
        } else {
            refuse("is for low latency; leave out -a ht", "--mask-test");
        }
        if (!options.isHighThroughput() || options.layout() != Layout.EXPERT_MAJOR) {
            ignore("only the rows of -a ht -L em are padded", "--expert-major-alignment");
        }
        if (maskTest) {
            refuse("cannot be combined with --mask-test, whose rows are always staged", "--zcopy");
        }
        if (maskTest || baseline != null) {
            refuse("cannot be combined with --mask-test or --baseline, whose experts stay put", "--spare-slots");
        }
        if (timing() != Timing.OPERATIONS) {
            refuse("needs --timing operations, and no --workspace", "--dispatch-only", "--baseline", "--beside-gemm");
        } else {
            refuse("makes dispatch and combine alternate, so use --timing step or in-layer", "--workspace");
        }
        if (workload.isRecorded()) {
            refuse(
                    "has no effect with --routing, whose ids are used as they are",
                    "--skew",
                    "--disable-token-dropping");
        }
        if (arrowFile != null) {
            workload.checkOutput(arrowFile);
        }
        EpConfig fullSize = configFor(options.isHighThroughput() ? PREFILL : DECODE);
        workload.check(fullSize);
        if (baseline != null) {
            Baseline.check(fullSize, options.handle(fullSize.hidden()));
        }
        try (RankLauncher launcher = where.launcher()) {
            runOn(launcher, fullSize, counts);
        }
        return Commands.SUCCESS;
    }

    private Timing timing() {
        return Objects.requireNonNullElse(chosenTiming, options.hasWorkspace() ? Timing.STEP : Timing.OPERATIONS);
    }

    private EpConfig configFor(EpOptions.Defaults defaults) {
        EpConfig config = options.config(workload.adjust(defaults));
        if (!maskTest) {
            return config;
        }
        // Ranks that skip wait at a barrier meanwhile, for two of these.
        Duration quarter = Deadline.defaultTimeout(Settings.ofEnvironment()).dividedBy(4);
        return config.toBuilder()
                .masking(true)
                .timeout(Collections.max(
                        List.of(RankMask.LEAST_TIMEOUT, Collections.min(List.of(MASK_DEADLINE, quarter)))))
                .build();
    }

    private void runOn(RankLauncher launcher, EpConfig fullSize, Replays counts) {
        int usualRanks = launcher.isCuda() ? 1 : 2;
        int ranks = launcher.ranks(where.ranks(), maskTest ? MaskScenario.LEAST_RANKS : usualRanks);
        if (maskTest && ranks < MaskScenario.LEAST_RANKS) {
            throw new IllegalArgumentException(
                    "--mask-test needs at least " + MaskScenario.LEAST_RANKS + " ranks, but there are " + ranks);
        }
        if (!launcher.isCuda()) {
            refuse("needs a GPU", "--beside-gemm");
        }
        StepMemory.of(fullSize, ranks, options.handle(fullSize.hidden()), Optional.empty()); // refuses past a limit
        if (options.namesASize()) {
            StepMemory.checkBatchesFit(fullSize, ranks, launcher);
        }
        BenchFlags flags = new BenchFlags(
                options,
                workload,
                timing(),
                split,
                dispatchOnly,
                maskTest,
                baseline != null,
                besideGemm,
                validate,
                profile);
        Sizing sizing = new Sizing(flags, ranks);
        Setup setup = sizing.fitting(
                launcher, workload.withSlots(fullSize, ranks), () -> workload.withSlots(configFor(SMALL), ranks));
        workload.check(setup.config());
        StepMemory.checkFits(sizing.bytesPerRank(setup), ranks, launcher);
        launcher.run(ranks, new BenchRun(flags, setup, counts, new BenchReport(flags, out(), json, arrowFile))::run);
    }

    static final class BaselineNames extends Choice<String> {
        BaselineNames() {
            add("nccl", "nccl");
        }
    }
}
