package dev.shunt.test;

import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.cli.option.QuantizationOptions;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import dev.shunt.device.Graph;
import dev.shunt.device.Stream;
import dev.shunt.device.internal.Backend;
import dev.shunt.ep.config.EpConfig;
import dev.shunt.ep.config.HandleConfig;
import dev.shunt.ep.config.Layout;
import dev.shunt.test.harness.ep.GroupFixture;
import dev.shunt.test.harness.ep.Split;
import dev.shunt.test.harness.ep.Step;
import dev.shunt.test.harness.ep.StepMemory;
import dev.shunt.test.harness.stress.Soak;
import dev.shunt.test.layer.LayerFile;
import dev.shunt.test.layer.LayerRun;
import dev.shunt.test.reference.Batch;
import dev.shunt.test.reference.Routers;
import dev.shunt.test.serve.ServeRun;
import dev.shunt.test.suite.Suite;
import dev.shunt.test.suite.common.Case;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Random;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The {@code ep_test} command. */
@Command(name = "ep_test", description = "Checks dispatch and combine against a plain reference, bit for bit.")
public final class EpTest extends BaseCommand {
    private static final EpOptions.Defaults DEFAULTS = new EpOptions.Defaults(32, 1024, 8, 32);
    private static final EpOptions.Defaults SOAK_DEFAULTS = new EpOptions.Defaults(24, 328, 8, 16);
    private static final int DEFAULT_RANKS = 4;
    private static final int STEPS = 3;
    private static final long MOST_SECONDS = Duration.ofDays(365).toSeconds();
    private static final String[] SHAPE_FLAGS = {
        "-t", "-d", "-k", "-e", "--datatype", "--topk-idx-int32", "-c", "-r", "-g"
    };
    private static final String[] MODE_FLAGS = {
        "-L",
        "-s",
        "--expert-id-kind",
        "--max-num-sms",
        "--zcopy",
        "--workspace",
        "--masking",
        "--transfer",
        "--user-handle-mem",
        "--combine-quantization"
    };

    @Mixin
    private RankOptions where;

    @Mixin
    private EpOptions options;

    @Option(
            names = {"-s", "--split"},
            paramLabel = "none|dispatch|combine|both",
            converter = Split.Names.class,
            description = "Which operations are split into a send and complete.")
    private Split split = Split.NONE;

    @Option(
            names = {"-c", "--cached"},
            description = "Repeat each step on the routing that the handle kept; with -a ht, backward too.")
    private boolean cached;

    @Option(
            names = {"-r", "--random"},
            description = "Route at random, instead of by a fixed pattern.")
    private boolean random;

    @Option(
            names = {"-g", "--graph"},
            description = "Capture the step in a graph, and replay it.")
    private boolean inGraph;

    @Option(names = "--suite", description = "Run the conformance suite. --ranks skips the cases that need more.")
    private boolean suite;

    @Option(names = "--list", description = "With --suite: print the cases instead of running them.")
    private boolean list;

    @Option(names = "--filter", paramLabel = "TEXT", description = "With --suite: only cases whose names contain TEXT.")
    private String filter = "";

    @Option(names = "--sample", paramLabel = "N", description = "With --suite: only N cases, the same ones each time.")
    private int sample = Integer.MAX_VALUE;

    @Option(names = "--layer", paramLabel = "IN", description = "Compute the MoE layer in this safetensors file.")
    private @Nullable Path layer;

    @Option(names = "--output", paramLabel = "OUT", description = "With --layer: the safetensors file to write.")
    private @Nullable Path output;

    @Option(
            names = "--soak",
            paramLabel = "STEPS",
            description = "Check this many steps, with random batch sizes and delays; then look for leaks.")
    private @Nullable Long soakSteps;

    @Option(
            names = "--serve",
            paramLabel = "SECONDS",
            description = "As processes: check steps for this long, outlive deaths, and admit replacements.")
    private @Nullable Double serveSeconds;

    @Option(
            names = "--starting-ranks",
            paramLabel = "N",
            description = "With --serve: start with the first N ranks, and let the others come later.")
    private @Nullable Integer startingRanks;

    public static void main(String[] arguments) {
        Commands.runAndExit(new EpTest(), arguments);
    }

    @Override
    protected int execute() {
        if (suite) {
            String reason = "has no effect with --suite, whose cases choose their own; use --filter";
            refuse(reason, SHAPE_FLAGS);
            refuse(reason, MODE_FLAGS);
            refuse(reason, HighThroughputOptions.flags());
            refuse(reason, QuantizationOptions.dispatchFlags());
            refuse("cannot be combined with --suite", "--layer", "--output", "--soak", "--serve", "--starting-ranks");
            return runSuite();
        }
        refuse("needs --suite", "--list", "--filter", "--sample");
        if (!options.isHighThroughput()) {
            refuse("needs -a ht", HighThroughputOptions.flags());
        } else if (options.layout() != Layout.EXPERT_MAJOR) {
            ignore("only expert-major rows are padded", "--expert-major-alignment");
        }
        if (serveSeconds != null) {
            runServer(serveSeconds);
            return Commands.SUCCESS;
        }
        refuse("needs --serve", "--starting-ranks");
        if (soakSteps != null) {
            refuse(
                    "cannot be combined with --soak, which makes its own calls",
                    "--layer",
                    "--output",
                    "-s",
                    "-c",
                    "-r",
                    "-g");
            runSoak(soakSteps);
        } else if (layer != null) {
            refuse("has no effect with --layer, which takes shapes and routing from its file", SHAPE_FLAGS);
            refuse(
                    "cannot be combined with --layer, whose experts take unquantized tokens",
                    QuantizationOptions.dispatchFlags());
            runLayer(layer);
        } else {
            refuse("needs --layer", "--output");
            runOneCase();
        }
        return Commands.SUCCESS;
    }

    private int runSuite() {
        String wanted = filter.toLowerCase(Locale.ROOT);
        List<Case> named = Suite.cases().stream()
                .filter(test -> test.name().toLowerCase(Locale.ROOT).contains(wanted))
                .toList();
        if (named.isEmpty()) {
            throw new IllegalArgumentException("no case has '" + filter + "' in its name; see --suite --list");
        }
        List<Case> cases = sampleOf(named);
        if (list) {
            cases.forEach(test -> out().println(test.name()));
            return Commands.SUCCESS;
        }
        int mostRanks = where.ranks().orElse(Integer.MAX_VALUE);
        try (RankLauncher launcher = where.launcher()) {
            if (launcher instanceof ThreadLauncher threads && launcher.isCuda()) {
                Device first = threads.devices().get(0);
                SuitePrecompiler.compileKernelsOf(
                        cases.stream().filter(test -> test.ranks() <= mostRanks).toList(), Backend.of(first));
            }
            return new SuiteRunner(launcher, mostRanks, out()).run(cases) ? Commands.SUCCESS : Commands.FAILURE;
        }
    }

    private List<Case> sampleOf(List<Case> cases) {
        if (sample < 1) {
            throw new IllegalArgumentException("--sample must be at least 1, but is " + sample);
        }
        List<Case> shuffled = new ArrayList<>(cases);
        Collections.shuffle(shuffled, new Random(1));
        return cases.stream().filter(test -> shuffled.indexOf(test) < sample).toList();
    }

    private void runLayer(Path input) {
        if (output == null) {
            throw new IllegalArgumentException("--layer needs --output, the file to write its result to");
        }
        Path result = output;
        try (LayerFile file = LayerFile.open(input);
                RankLauncher launcher = where.launcher()) {
            file.checkOutput(result);
            int ranks = launcher.ranks(where.ranks().or(file::ranks), DEFAULT_RANKS);
            HandleConfig handle = options.handle(file.hidden());
            LayerRun run = new LayerRun(
                    file, options.builder(), ranks, handle, options.usage().withSplit(split));
            StepMemory.checkFits(StepMemory.of(run.config(), ranks, handle, Optional.empty()), ranks, launcher);
            launcher.run(ranks, communicator -> run.computeAndWrite(communicator, result));
            say(launcher, "wrote " + result + ": " + options.describe(run.config(), ranks));
        }
    }

    private void runSoak(long steps) {
        if (steps < 1 || steps > SoakRun.MOST_STEPS) {
            throw new IllegalArgumentException("--soak must be from 1 to " + SoakRun.MOST_STEPS + ", but is " + steps);
        }
        if (options.usage().exact()) {
            throw new IllegalArgumentException("--soak replays graphs, so it needs a fixed capacity; leave out -q");
        }
        EpConfig config = options.config(SOAK_DEFAULTS);
        HandleConfig handle = options.handle(config.hidden());
        try (RankLauncher launcher = where.launcher()) {
            int ranks = launcher.ranks(where.ranks(), DEFAULT_RANKS);
            StepMemory.checkFits(
                    2L * Soak.POOL * StepMemory.of(config, ranks, handle, Optional.empty()), ranks, launcher);
            String found = new SoakRun(launcher, ranks, config, handle, options.usage()).run(steps);
            say(launcher, "PASS " + options.describe(config, ranks) + ": " + found);
        }
    }

    private void runServer(double seconds) {
        String reason = "cannot be combined with --serve, which replays graphs of plain rows, with masking";
        refuse(
                reason,
                "--layer",
                "--output",
                "--soak",
                "-c",
                "-q",
                "--workspace",
                "--combine-quantization",
                "--max-recv-token-slots-per-rank");
        refuse(reason, QuantizationOptions.dispatchFlags());
        if (!(seconds >= 0 && seconds <= MOST_SECONDS)) {
            throw new IllegalArgumentException(
                    "--serve must be from 0 to " + MOST_SECONDS + " seconds, but is " + seconds);
        }
        EpConfig config = options.config(SOAK_DEFAULTS);
        ServeRun run = new ServeRun(
                config, options.handle(config.hidden()), split, Duration.ofMillis((long) (seconds * 1000)), out());
        Communicator.Builder builder = where.builderOfProcess("--serve");
        run.run((startingRanks == null ? builder.elastic() : builder.elastic(startingRanks))::connect);
    }

    private void runOneCase() {
        EpConfig config = options.config(DEFAULTS);
        HandleConfig handle = options.handle(config.hidden());
        try (RankLauncher launcher = where.launcher()) {
            int ranks = launcher.ranks(where.ranks(), DEFAULT_RANKS);
            StepMemory.of(config, ranks, handle, Optional.empty()); // refuses a size before a batch is made
            StepMemory.checkBatchesFit(config, ranks, launcher);
            Optional<Batch> exactFor =
                    options.usage().exact() ? Optional.of(batch(config, ranks, 0)) : Optional.empty();
            StepMemory.checkFits(StepMemory.of(config, ranks, handle, exactFor), ranks, launcher);
            launcher.run(ranks, communicator -> {
                try (GroupFixture fixture = new GroupFixture(communicator, config)) {
                    runSteps(fixture, fixture.newStep(handle, options.usage().withSplit(split)));
                }
            });
            say(launcher, "PASS " + options.describe(config, ranks));
        }
    }

    private void say(RankLauncher launcher, String line) {
        if (launcher.speaks()) {
            out().println(line);
        }
    }

    private Batch batch(EpConfig config, int ranks, int seed) {
        Batch.Router router = random
                ? Routers.dropping(Routers.uniform(config.experts(), config.topK()))
                : Routers.striped(config.experts(), config.topK());
        return Batch.generate(seed, Batch.evenly(ranks, config.maxTokens()), router);
    }

    private void runSteps(GroupFixture fixture, Step step) {
        Stream stream = fixture.stream();
        Graph graph = null;
        for (int seed = 0; seed < STEPS; seed++) {
            Batch batch = batch(fixture.group().config(), fixture.communicator().size(), seed);
            step.load(batch);
            if (!inGraph) {
                step.enqueue(stream);
            } else if (step.usage().exact()) {
                step.route(stream); // it waits for the total, so it stays outside
                fixture.capture(() -> step.move(stream)).launch(stream);
            } else {
                graph = graph != null ? graph : fixture.capture(() -> step.enqueue(stream));
                graph.launch(stream);
            }
            step.check();
            if (cached) {
                step.runOnKeptRouting(batch);
            }
            if (cached && options.isHighThroughput()) {
                step.runBackward(batch);
            }
        }
    }
}
