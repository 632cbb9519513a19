package dev.shunt.bench;

import dev.shunt.cli.BaseCommand;
import dev.shunt.cli.Commands;
import dev.shunt.cli.FloatNames;
import dev.shunt.cli.JsonLine;
import dev.shunt.cli.Machine;
import dev.shunt.cli.RankOptions;
import dev.shunt.cli.RecipeOptions;
import dev.shunt.comm.internal.Team;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.device.internal.DenseTensor;
import dev.shunt.device.internal.Sizes;
import dev.shunt.ep.kernels.internal.Traffic;
import dev.shunt.quant.Quantized;
import dev.shunt.quant.Quantizer;
import dev.shunt.quant.Recipe;
import dev.shunt.quant.ScaleLayout;
import dev.shunt.test.EpOptions;
import dev.shunt.test.harness.QuantizerCheck;
import java.util.Arrays;
import java.util.List;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The {@code reshard_bench} command. */
@Command(
        name = "reshard_bench",
        description = "Times quantize and dequantize beside the floor: a plain copy of as many bytes.")
public final class ReshardBench extends BaseCommand {
    private static final int REPEATS = 10;

    @Mixin
    private RankOptions where;

    @Option(
            names = "--quantize-only",
            description = "Time quantize and dequantize alone. Each rank has its own tensor.")
    private boolean quantizeOnly;

    @Option(names = "--tensor-dims", paramLabel = "N", split = ",", description = "The shape; 16384,7168 by default.")
    private long[] shape = {16384, 7168};

    @Option(
            names = "--dtype",
            paramLabel = "bf16|fp16|fp32",
            converter = FloatNames.class,
            description = "The type of the tensor; bf16 by default.")
    private DType dtype = DType.BF16;

    @Mixin
    private RecipeOptions recipeOptions;

    @Option(names = "--warmup", paramLabel = "N", description = "Replays before timing; 5 by default.")
    private int warmups = 5;

    @Option(names = "--iterations", paramLabel = "N", description = "Timed replays; 9 by default.")
    private int iterations = 9;

    @Option(names = "--validate", description = "After timing, check fresh input, bit for bit.")
    private boolean validate;

    @Option(names = "--json", description = "Print one JSON object a line, and nothing else.")
    private boolean json;

    public static void main(String[] arguments) {
        Commands.runAndExit(new ReshardBench(), arguments);
    }

    @Override
    protected int execute() {
        if (!quantizeOnly) {
            throw new IllegalArgumentException("say what to time, such as: --quantize-only --recipe fp8");
        }
        Replays replays = Replays.of(warmups, "--iterations", iterations);
        Recipe recipe = recipeOptions.recipe();
        long bytes = DenseTensor.bytesOf(dtype, shape);
        if (bytes == 0) {
            throw new IllegalArgumentException("--tensor-dims must all be from 1, but are " + Arrays.toString(shape));
        }
        long scaleBytes = DenseTensor.bytesOf(recipe.scaleType(), recipe.scaleShape(shape));
        try (Machine machine = where.machine()) {
            int ranks = machine.ranks(where.ranks(), 1);
            // The tensors, and then as much for the floor, or a little more for the check.
            double needed = 3.0 * bytes + 2.0 * scaleBytes;
            if (needed > machine.freeBytesPerRank(ranks)) {
                throw new IllegalArgumentException("this case needs " + Sizes.describe((long) needed)
                        + " on a rank, but there is room for " + Sizes.describe(machine.freeBytesPerRank(ranks))
                        + "; use smaller --tensor-dims");
            }
            machine.run(ranks, communicator -> run(Team.of(communicator), recipe, replays));
        }
        return Commands.SUCCESS;
    }

    private void run(Team team, Recipe recipe, Replays replays) {
        Device device = team.device();
        try (Stream stream = device.newStream()) {
            QuantizerCheck check = QuantizerCheck.of(device, stream, recipe, dtype);
            List<Measurement> results =
                    measure(check.quantizer(), new Timer(team, stream, device.isCuda() ? REPEATS : 1, replays));
            if (validate) {
                check.run(ScaleLayout.ROW_MAJOR, false, shape);
                team.barrier(); // nothing is printed until every rank has passed
            }
            if (team.rank() == 0) {
                print(results, team, recipe);
            }
        }
    }

    private List<Measurement> measure(Quantizer quantizer, Timer timer) {
        Stream stream = timer.stream();
        try (Tensor values = timer.team().device().allocate(dtype, shape);
                Quantized quantized = quantizer.allocate(ScaleLayout.ROW_MAJOR, shape)) {
            long movedBytes = values.bytes()
                    + quantized.payload().bytes()
                    + quantized.scales().bytes();
            Samples floor = timer.timeFloor(movedBytes);
            // Any bits, but for each element's highest of the exponent: so that all are finite.
            timer.fillAtRandom(Tensor.wrap(values.address(), DType.UINT8, values.bytes()), 0xbf);
            Samples quantizing = timer.time(() -> quantizer.quantize(values, quantized, stream));
            Samples dequantizing = timer.time(() -> quantizer.dequantize(quantized, values, stream));
            long total = movedBytes * timer.team().size();
            Traffic.Bytes none = Traffic.Bytes.of(0, 0);
            return List.of(
                    new Measurement("quantize", "local", quantizing, floor, total, none),
                    new Measurement("dequantize", "local", dequantizing, floor, total, none));
        }
    }

    private void print(List<Measurement> results, Team team, Recipe recipe) {
        Device device = team.device();
        if (!json) {
            out().println(dtype + Arrays.toString(shape) + ", " + recipe + ", on " + device.name());
            out().println(Measurement.HEADING);
            results.forEach(result -> out().println(result.tableRow()));
            out().println(validate ? "validated on fresh input" : "not validated; add --validate");
            return;
        }
        for (Measurement result : results) {
            JsonLine line = result.openLine(device, team.size(), validate)
                    .with("tensor_dims", shape)
                    .with("dtype", EpOptions.nameOf(dtype))
                    .with("recipe", recipe.toString());
            result.describe(line);
            out().println(line.with("staging_bytes", 0));
        }
    }
}
