package dev.shunt.bench;

import dev.shunt.bench.reshard.NcclM2nFlags;
import dev.shunt.bench.reshard.PlanReport;
import dev.shunt.bench.reshard.QuantizeMeter;
import dev.shunt.bench.reshard.ReshardMeter;
import dev.shunt.bench.reshard.ReshardSettings;
import dev.shunt.bench.reshard.ReshardWorkload;
import dev.shunt.bench.timing.Measurement;
import dev.shunt.bench.timing.Replays;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.JsonLine;
import dev.shunt.cli.common.Progress;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.option.Choice;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.cli.option.WireOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.device.internal.Sizes;
import dev.shunt.quant.Recipe;
import dev.shunt.reshard.ReshardConfig;
import dev.shunt.reshard.internal.program.Buckets;
import dev.shunt.test.harness.ep.StepMemory;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalDouble;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The {@code reshard_bench} command. */
@Command(name = "reshard_bench", description = "Times a reshard beside the floor: a plain copy of as many bytes.")
public final class ReshardBench extends BaseCommand {
    private static final int USUAL_NODE = 8;

    @Mixin
    private RankOptions where;

    @Mixin
    private ReshardWorkload workload;

    @Mixin
    private WireOptions wire;

    @Mixin
    private ReshardSettings settings;

    @Mixin
    @SuppressWarnings("UnusedVariable") // picocli reads it
    private NcclM2nFlags ncclM2nFlags;

    @Option(names = "--plan-only", description = "Move nothing, and say what the plan would.")
    private boolean planOnly;

    @Option(
            names = "--gpus-per-node",
            paramLabel = "N",
            description = "The same as --ranks-per-node; with --plan-only, 8 by default.")
    private @Nullable Integer gpusPerNode;

    @Option(
            names = "--quantize-only",
            description = "Time quantize and dequantize alone. Each rank has its own tensor.")
    private boolean quantizeOnly;

    @Option(
            names = "--changed",
            paramLabel = "FRACTION",
            description = "Change this share of the values before each run, and send only the changes.")
    private @Nullable Double changed;

    @Option(names = "--warmup", paramLabel = "N", description = "Replays before timing; 5 by default.")
    private int warmups = 5;

    @Option(names = "--iterations", paramLabel = "N", description = "Timed replays; 9 by default.")
    private int iterations = 9;

    @Option(names = "--validate", description = "After timing, check a run on fresh input, bit for bit.")
    private boolean validate;

    @Option(names = "--json", description = "Print one JSON object a line, and nothing else.")
    private boolean json;

    public static void main(String[] arguments) {
        Commands.runAndExit(new ReshardBench(), arguments);
    }

    @Override
    protected int execute() {
        Replays replays = Replays.of(warmups, "--iterations", iterations);
        if (gpusPerNode != null) {
            where.groupBy(gpusPerNode);
        }
        if (changed != null && !(changed >= 0 && changed <= 1)) {
            throw new IllegalArgumentException(
                    "--changed is a share of the values, from 0 to 1 as in 0.02, but is " + changed);
        }
        if (quantizeOnly) {
            List.of(
                            ReshardWorkload.MESH_FLAGS,
                            ReshardWorkload.MODEL_FLAGS,
                            ReshardSettings.FLAGS,
                            List.of("--plan-only", "--changed"))
                    .forEach(flags -> refuse("has no effect with --quantize-only", flags.toArray(String[]::new)));
            List<QuantizeMeter> meters = workload.shapes(16384, 7168).stream()
                    .map(shape -> new QuantizeMeter(wire.requiredRecipe(), workload.dtype(), shape))
                    .toList();
            try (RankLauncher launcher = where.launcher()) {
                meters.forEach(meter -> timeQuantizing(launcher, meter, replays));
            }
            return Commands.SUCCESS;
        }
        if (workload.namesAModel()) {
            List.of(ReshardWorkload.MESH_FLAGS, ReshardWorkload.TENSOR_FLAGS)
                    .forEach(flags -> refuse("has no effect with a model's files", flags.toArray(String[]::new)));
        }
        List<ReshardWorkload.Job> jobs = workload.jobs(wire.recipe(), wire.dequantizes());
        jobs.forEach(job -> StepMemory.checkHeap(job.planningBytes(), "tensors or ranks"));
        if (planOnly) {
            refuse("has nothing to check with --plan-only", "--validate");
            refuse("has no effect with --plan-only", "--changed");
            jobs.forEach(this::reportPlan);
        } else {
            ReshardConfig config = settings.config();
            try (RankLauncher launcher = where.launcher()) {
                jobs.forEach(job -> timeReshard(launcher, job, config, replays));
            }
        }
        return Commands.SUCCESS;
    }

    private void reportPlan(ReshardWorkload.Job job) {
        int ranksPerNode = where.ranksPerNode().orElse(USUAL_NODE);
        PlanReport report = PlanReport.of(job, ranksPerNode, settings.config(), settings.inWindows());
        if (json) {
            JsonLine line = withParameters(new JsonLine().with("op", "plan").with("ranks", job.ranks()), job)
                    .with("gpus_per_node", ranksPerNode);
            report.describe(line);
            out().println(line);
        } else {
            out().println(titleOf(job) + ", in nodes of " + ranksPerNode);
            report.table().forEach(out()::println);
        }
    }

    private void timeReshard(RankLauncher launcher, ReshardWorkload.Job job, ReshardConfig config, Replays replays) {
        ReshardMeter meter =
                new ReshardMeter(job, changed == null ? OptionalDouble.empty() : OptionalDouble.of(changed));
        int ranks = launcher.ranks(where.ranks(), job.ranks());
        if (where.ranks().orElse(job.ranks()) != job.ranks() || launcher.mostRanks() < job.ranks()) {
            throw new IllegalArgumentException("the two meshes have " + job.ranks() + " ranks, but there are " + ranks
                    + "; start as many, or use --plan-only");
        }
        if (job.ranks() > launcher.concurrentStreams()) {
            throw new IllegalArgumentException(
                    job.ranks() + " ranks are too many for this machine's GPUs; use --device cpu, or --plan-only");
        }
        StepMemory.checkHeap(launcher.ranksHere(job.ranks()) * job.planningBytes(), "tensors or ranks");
        checkFits(
                meter.bytes() / job.ranks()
                        + (long) config.buckets() * config.bucketBytes().orElse(Buckets.USUAL_INTERNODE_BYTES),
                job.ranks(),
                launcher);
        launcher.run(job.ranks(), communicator -> {
            ReshardMeter.Result result = measure(meter, CommunicatorImpl.of(communicator), job.bytes(), replays);
            print(communicator, titleOf(job), List.of(result.measurement()), line -> {
                withParameters(line, job).with("staging_bytes", result.stagingBytes());
                return changed == null
                        ? line.with("launches", result.launches())
                        : line.with("changed", changed).with("baseline_bytes", result.baselineBytes());
            });
        });
    }

    private ReshardMeter.Result measure(ReshardMeter meter, CommunicatorImpl comm, long bytes, Replays replays) {
        if (comm.rank() != 0) {
            return meter.measure(comm, settings.config(), settings.inWindows(), replays, validate);
        }
        long passes = 2L * (replays.warmups() + replays.timed()); // of the floor, and of the plan
        try (Progress progress = new Progress("timing", passes * bytes, err())) {
            Replays shown = replays.followedBy(() -> progress.advance(bytes));
            return meter.measure(comm, settings.config(), settings.inWindows(), shown, validate);
        }
    }

    private void timeQuantizing(RankLauncher launcher, QuantizeMeter meter, Replays replays) {
        int ranks = launcher.ranks(where.ranks(), 1);
        checkFits(meter.bytes(), ranks, launcher);
        launcher.run(
                ranks,
                communicator -> print(
                        communicator,
                        meter.dtype() + Arrays.toString(meter.shape()) + ", " + meter.recipe(),
                        meter.measure(CommunicatorImpl.of(communicator), replays, validate),
                        line -> line.with("tensor_dims", meter.shape())
                                .with("dtype", Choice.nameOf(meter.dtype()))
                                .with("recipe", meter.recipe().toString())
                                .with("staging_bytes", 0)));
    }

    private static void checkFits(long bytesPerRank, int ranks, RankLauncher launcher) {
        if (bytesPerRank > launcher.freeBytesPerRank(ranks)) {
            throw new IllegalArgumentException(
                    "this case needs " + Sizes.describe(bytesPerRank) + " on each of " + ranks
                            + " ranks, but there is room for " + Sizes.describe(launcher.freeBytesPerRank(ranks))
                            + "; use smaller tensors or fewer ranks, or --plan-only");
        }
    }

    private String titleOf(ReshardWorkload.Job job) {
        return job.label() + job.reshards().size() + (job.reshards().size() == 1 ? " tensor, " : " tensors, ")
                + Sizes.describe(job.bytes()) + ", from " + job.sourceRanks()
                + (job.sourceRanks() == 1 ? " rank to " : " ranks to ") + job.targetRanks()
                + wire.recipe().map(recipe -> ", as " + recipe).orElse("")
                + (changed == null ? "" : ", with " + changed + " changed");
    }

    private JsonLine withParameters(JsonLine line, ReshardWorkload.Job job) {
        job.parameters().accept(line);
        return line.with("num_tensors", job.reshards().size())
                .with("api", settings.inWindows() ? "window" : "default")
                .with("recipe", wire.recipe().map(Recipe::toString).orElse("none"))
                .with("dequantize", wire.dequantizes());
    }

    private void print(
            Communicator communicator, String title, List<Measurement> results, UnaryOperator<JsonLine> parameters) {
        if (communicator.rank() != 0) {
            return;
        }
        if (!json) {
            out().println(title + ", on " + communicator.device().name());
            out().println(Measurement.HEADING);
            results.forEach(result -> out().println(result.tableRow()));
            out().println(validate ? "validated on fresh input" : "not validated; add --validate");
            return;
        }
        for (Measurement result : results) {
            JsonLine line = parameters.apply(result.openLine(communicator.device(), communicator.size(), validate));
            result.describe(line);
            out().println(line);
        }
    }
}
