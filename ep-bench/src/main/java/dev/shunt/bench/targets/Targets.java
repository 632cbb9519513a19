package dev.shunt.bench.targets;

import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** The {@code ci/benchmark} command. A missed target is shown; only a run that fails or is wrong gives status 1. */
@Command(name = "benchmark", description = "Measures every speed target on one GPU, and validates each run.")
public final class Targets extends BaseCommand {
    private static final int MOST_RUNS = 100;
    private static final String CHART = "chart of time against tokens";

    @Option(
            names = "--output",
            paramLabel = "FOLDER",
            description = "For the JSON lines and the chart; target/benchmark by default.")
    private Path folder = Path.of("target/benchmark");

    @Option(names = "--filter", paramLabel = "TEXT", description = "Only the rows whose names contain TEXT.")
    private String filter = "";

    @Option(names = "--no-validate", description = "Only time, which is several times faster.")
    private boolean unchecked;

    @Option(
            names = "--runs",
            paramLabel = "N",
            description = "Show the worst of N runs, of which the first is validated.")
    private int count = 1;

    @Option(names = "--model", description = "Measure nothing, and print the model of 8 to 256 GPUs.")
    private boolean model;

    public static void main(String[] arguments) {
        Commands.runAndExit(new Targets(), arguments);
    }

    @Override
    protected int execute() {
        if (model) {
            ScaleModel.table().forEach(out()::println);
            return Commands.SUCCESS;
        }
        if (count < 1 || count > MOST_RUNS) {
            throw new IllegalArgumentException("--runs must be from 1 to " + MOST_RUNS + ", but is " + count);
        }
        List<Goal> goals =
                Goals.all().stream().filter(goal -> isChosen(goal.name())).toList();
        if (goals.isEmpty() && !isChosen(CHART)) {
            throw new IllegalArgumentException("no row has '" + filter + "' in its name");
        }
        boolean needsGpu =
                isChosen(CHART) || !goals.stream().allMatch(goal -> goal.name().startsWith("host"));
        String device = (needsGpu ? Device.cuda(0) : Device.cpu()).name();
        List<Runs> runs = IntStream.range(0, count)
                .mapToObj(run -> new Runs(!unchecked && run == 0))
                .toList();
        try {
            Files.createDirectories(folder);
            try {
                out().println("on " + device + (unchecked ? ", not validated" : ", validated"));
                measure(goals, runs);
                if (isChosen(CHART)) {
                    Files.writeString(folder.resolve("time-against-tokens.svg"), Chart.of(runs.get(0), device));
                }
            } finally {
                Files.write(
                        folder.resolve("results.jsonl"),
                        runs.stream().flatMap(run -> run.lines().stream()).toList());
            }
        } catch (IOException e) {
            throw new ShuntException("cannot write to " + folder + ": " + e, e);
        }
        return Commands.SUCCESS;
    }

    private boolean isChosen(String name) {
        return name.toLowerCase(Locale.ROOT).contains(filter.toLowerCase(Locale.ROOT));
    }

    private void measure(List<Goal> goals, List<Runs> runs) {
        out().println(Goal.HEADING);
        int missed = 0;
        for (Goal goal : goals) {
            Goal.Result result =
                    runs.stream().map(goal.measure()).reduce(goal::worseOf).orElseThrow();
            missed += goal.isMissedBy(result) ? 1 : 0;
            out().println(goal.rowOf(result));
        }
        out().println(missed + " of " + goals.size() + " missed; the JSON lines go to " + folder);
    }
}
