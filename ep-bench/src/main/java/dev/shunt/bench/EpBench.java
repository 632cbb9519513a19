package dev.shunt.bench;

import dev.shunt.bench.ep.Baseline;
import dev.shunt.bench.ep.MemoryReport;
import dev.shunt.bench.ep.StepMeter;
import dev.shunt.bench.ep.Timing;
import dev.shunt.bench.ep.Workload;
import dev.shunt.bench.file.ArrowRows;
import dev.shunt.bench.timing.Evictor;
import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Replays;
import dev.shunt.bench.timing.Timer;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.option.Choice;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Settings;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.internal.handle.AbstractHandle;
import dev.shunt.ep.kernels.internal.ll.RankMask;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import dev.shunt.test.EpOptions;
import dev.shunt.test.HighThroughputOptions;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.StepMemory;
import dev.shunt.test.harness.ep.Usage;
import dev.shunt.test.harness.stress.MaskScenario;
import java.lang.System.Logger.Level;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.stream.IntStream;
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
    private static final int CHECKED_STEPS = 3;

    @Mixin
    private RankOptions where;

    @Mixin
    private EpOptions options;

    @Mixin
    private Workload workload;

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

    @Option(names = "--dispatch-only", description = "Leave combine out.")
    private boolean dispatchOnly;

    @Option(
            names = "--mask-test",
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

    @Option(names = "--profile", description = "Start and stop the CUDA profiler around the timed part.")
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
            refuse("needs -a ht", HighThroughputOptions.flags());
        } else {
            refuse("is for low latency; leave out -a ht", "--mask-test");
        }
        if (maskTest) {
            refuse("cannot be combined with --mask-test, whose rows are always staged", "--zcopy");
        }
        if (timing() != Timing.OPERATIONS) {
            refuse("needs --timing operations, and no --workspace", "--dispatch-only", "--baseline");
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
        StepMemory.of(fullSize, ranks, options.handle(fullSize.hidden()), Optional.empty()); // refuses past a limit
        if (options.namesASize()) {
            StepMemory.checkBatchesFit(fullSize, ranks, launcher);
        }
        Setup setup = fitting(launcher, ranks, fullSize);
        workload.check(setup.config);
        StepMemory.checkFits(bytesPerRank(setup, ranks), ranks, launcher);
        launcher.run(ranks, communicator -> run(communicator, setup, counts));
    }

    private record Setup(EpConfig config, Usage usage) {}

    /** What was asked for; or if that does not fit, and the flags leave it open, something that does. */
    private Setup fitting(RankLauncher launcher, int ranks, EpConfig fullSize) {
        double room = launcher.freeBytesPerRank(ranks) * 0.8;
        Setup asked = new Setup(fullSize, options.usage().withSplit(split));
        if (bytesPerRank(asked, ranks) <= room) {
            return asked;
        }
        if (options.isHighThroughput() && !options.namesACapacity()) {
            Setup exact = new Setup(fullSize, asked.usage.withExactRows(true));
            if (options.namesASize() || bytesPerRank(exact, ranks) <= room) {
                System.getLogger("dev.shunt")
                        .log(Level.INFO, "the worst case does not fit, so rows are allocated exactly");
                return exact;
            }
        }
        return options.namesASize() ? asked : new Setup(configFor(SMALL), asked.usage);
    }

    private long bytesPerRank(Setup setup, int ranks) {
        EpConfig config = setup.config;
        long floor = (1L + config.topK())
                * config.maxTokens()
                * config.hidden()
                * config.dtype().bytes();
        long buffers = (baseline == null ? 0 : 4 * floor)
                + (timing() == Timing.OPERATIONS ? 0 : floor)
                + (timing() == Timing.IN_LAYER ? Evictor.BYTES : 0);
        long worstCase = StepMemory.of(config, ranks, options.handle(config.hidden()), Optional.empty());
        if (!setup.usage.exact()) {
            return worstCase + floor + buffers;
        }
        return StepMemory.of(
                        config, ranks, options.handle(config.hidden()), Optional.of(workload.batch(config, ranks, 1)))
                + floor
                + buffers;
    }

    private void run(Communicator communicator, Setup setup, Replays counts) {
        CommunicatorImpl comm = CommunicatorImpl.of(communicator);
        EpConfig config = setup.config;
        try (GroupFixture fixture = new GroupFixture(communicator, config);
                Evictor evictor = timing() == Timing.IN_LAYER
                        ? comm.collectives().together("the benchmark", () -> new Evictor(comm))
                        : null) {
            Optional<Runnable> layer = Optional.ofNullable(evictor).map(gemm -> () -> gemm.enqueue(fixture.stream()));
            Step step = fixture.newStep(options.handle(config.hidden()), setup.usage);
            if (maskTest) {
                new MaskScenario(fixture, step, seed -> workload.batch(config, comm.size(), seed)).run();
            }
            Timer timer = new Timer(comm, fixture.stream(), repeatsFor(comm.device(), config), counts);
            StepMeter meter = new StepMeter(fixture, step, workload.batch(config, comm.size(), 1), timer);
            setProfiling(comm, true);
            List<Measurement> results =
                    timing() == Timing.OPERATIONS ? timeOperations(meter) : List.of(meter.step(layer));
            setProfiling(comm, false);
            if (baseline != null) {
                compare(fixture, step, meter, results);
            }
            MemoryReport memory = MemoryReport.of(fixture, step, timer);
            if (validate) {
                step.load(workload.batch(config, comm.size(), 2));
                communicator.barrier();
                validate(fixture, step, () -> meter.enqueueStep(layer.orElse(() -> {}), step.expertOutput()));
            }
            if (comm.rank() == 0) {
                print(results, memory, communicator, setup);
            }
        }
    }

    private List<Measurement> timeOperations(StepMeter meter) {
        List<Measurement> results = new ArrayList<>();
        if (options.isHighThroughput()) {
            results.add(meter.route());
        }
        results.add(meter.dispatch());
        if (!dispatchOnly) {
            results.add(meter.combine());
        }
        return results;
    }

    /** Adds the baseline's results, and validates it if that was asked for. */
    private void compare(GroupFixture fixture, Step step, StepMeter meter, List<Measurement> results) {
        CommunicatorImpl comm = CommunicatorImpl.of(fixture.communicator());
        Geometry geometry = ((AbstractHandle) step.handle()).geometry();
        try (Baseline plain = new Baseline(comm, geometry)) {
            Baseline.Steps timed = plain.prepare(step, workload.batch(geometry.config(), comm.size(), 1));
            for (Measurement own : List.copyOf(results)) {
                if (!own.op().equals("route")) {
                    Consumer<Stream> work = own.op().equals("dispatch") ? timed.dispatch() : timed.combine();
                    results.add(meter.instead(own, "nccl", work, timed.traffic()));
                }
            }
            if (validate) {
                plain.validate(step, workload.batch(geometry.config(), comm.size(), 3), fixture.stream());
            }
            plain.checkErrors();
            comm.barrier();
        }
    }

    // Repeats spread a graph's launch over many operations. The host has no launch to hide.
    private int repeatsFor(Device device, EpConfig config) {
        if (!device.isCuda()) {
            return 1;
        }
        return workload.tokensSent(config) >= 4096 ? 10 : 100;
    }

    private void setProfiling(CommunicatorImpl comm, boolean on) {
        if (profile) {
            comm.barrier();
            if (comm.topology().firstOnDevice()) {
                comm.device().setProfiling(on);
            }
            comm.barrier();
        }
    }

    /** Steps are checked as they were timed, back to back in a graph, but with the reference's experts. */
    private void validate(GroupFixture fixture, Step step, Runnable wholeStep) {
        step.route(fixture.stream());
        if (timing() != Timing.OPERATIONS) {
            fixture.capture(() -> IntStream.range(0, CHECKED_STEPS).forEach(repeat -> wholeStep.run()))
                    .launch(fixture.stream());
        } else if (dispatchOnly) {
            step.dispatch(fixture.stream());
        } else {
            step.move(fixture.stream());
        }
        step.checkErrors();
        step.checkDispatch();
        if (!dispatchOnly) {
            step.checkCombine();
        }
        fixture.communicator().barrier(); // nothing is printed until every rank has passed
    }

    private void print(List<Measurement> results, MemoryReport memory, Communicator communicator, Setup setup) {
        EpConfig config = setup.config;
        if (arrowFile != null) {
            ArrowRows.write(
                    arrowFile,
                    results.stream()
                            .flatMap(result -> result.samples(jsonOf(result, memory, communicator, setup)).stream())
                            .toList());
        }
        if (json) {
            results.forEach(result -> out().println(jsonOf(result, memory, communicator, setup)));
            return;
        }
        out().println(options.describe(config, communicator.size()) + ", on "
                + communicator.device().name());
        out().println(Measurement.HEADING);
        results.forEach(result -> out().println(result.tableRow()));
        memory.table().forEach(out()::println);
        if (maskTest) {
            out().println("mask test passed: right without ranks 1 and 3, and after readmitting them");
        }
        out().println(validate ? "validated on fresh input" : "not validated; add -V");
    }

    private JsonLine jsonOf(Measurement result, MemoryReport memory, Communicator communicator, Setup setup) {
        EpConfig config = setup.config;
        JsonLine line = result.openLine(communicator.device(), communicator.size(), validate)
                .with("algorithm", options.algorithm())
                .with("layout", Choice.nameOf(options.layout()))
                .with("tokens", config.maxTokens())
                .with("hidden", config.hidden())
                .with("top_k", config.topK())
                .with("experts", config.experts())
                .with("datatype", Choice.nameOf(config.dtype()))
                .with("zcopy", setup.usage.expertsInWindow())
                .with("workspace", options.hasWorkspace())
                .with("timing", Choice.nameOf(timing()))
                .with("split", Choice.nameOf(split))
                .with("masking", config.masking())
                .with("mask_test", maskTest)
                .with("dynamic_tokens", setup.usage.exact())
                .with("expert_major_alignment", options.handle(config.hidden()).alignment())
                .with("max_num_sms", config.maxSms().orElse(0));
        options.quantization().describe(line);
        workload.describe(line, config);
        result.describe(line);
        memory.describe(line);
        return line;
    }

    static final class BaselineNames extends Choice<String> {
        BaselineNames() {
            add("nccl", "nccl");
        }
    }
}
