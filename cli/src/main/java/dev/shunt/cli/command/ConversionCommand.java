package dev.shunt.cli.command;

import static java.util.Objects.requireNonNull;

import dev.shunt.checkpoint.internal.convert.CheckpointConverter;
import dev.shunt.checkpoint.internal.convert.Conversion;
import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.Progress;
import dev.shunt.cli.option.DeviceOption;
import dev.shunt.cli.option.RoleOptions;
import dev.shunt.device.Device;
import dev.shunt.device.internal.Sizes;
import dev.shunt.io.internal.file.BadFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.stream.Collectors;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

/** What the commands that turn one checkpoint into another share. */
abstract class ConversionCommand extends BaseCommand {
    @Parameters(index = "0", paramLabel = "IN", description = "A safetensors file, or a Hugging Face folder.")
    private Path input = Path.of("");

    @Parameters(index = "1", arity = "0..1", paramLabel = "OUT", description = "The file, or the folder, to write.")
    private Path output = Path.of("");

    @Mixin
    private RoleOptions roles;

    @Mixin
    private DeviceOption device;

    /** @param verb as in {@code quantiz}, to which endings are added */
    final int convert(String verb, BiFunction<Checkpoint, UserRules, Conversion> planner) {
        roles.checkNamed(input, output);
        try (Checkpoint checkpoint = Checkpoint.open(input)) {
            Conversion conversion = planner.apply(checkpoint, roles.rules());
            if (roles.isDryRun()) {
                conversion.describe().map(BadFileException::printable).forEach(out()::println);
            } else {
                run(verb, conversion);
            }
        }
        return Commands.SUCCESS;
    }

    private void run(String verb, Conversion conversion) {
        try (CheckpointConverter converter = new CheckpointConverter(conversion, output)) {
            Device chosen = device.choose();
            long startNs = System.nanoTime();
            CheckpointConverter.Summary summary;
            try (Progress progress = new Progress(verb + "ing", converter.bytesToRead(), err())) {
                summary = converter.run(chosen, progress::advance);
            }
            print(verb + "ed", summary, (System.nanoTime() - startNs) / 1e9);
        }
    }

    private void print(String done, CheckpointConverter.Summary summary, double seconds) {
        out().printf(
                        Locale.ROOT,
                        "wrote %s: %d tensors %s and %d copied, %s to %s, in %.1f s%n",
                        output,
                        summary.converted(),
                        done,
                        summary.copied(),
                        Sizes.describe(summary.bytesRead()),
                        Sizes.describe(summary.bytesWritten()),
                        seconds);
        Map<Boolean, List<Map.Entry<String, Double>>> byFiniteness = summary.errors().entrySet().stream()
                .collect(Collectors.partitioningBy(error -> !error.getValue().isNaN()));
        requireNonNull(byFiniteness.get(true)).stream()
                .max(Map.Entry.comparingByValue())
                .ifPresent(worst -> out().printf(
                                Locale.ROOT,
                                "worst relative error: %.2f%%, in %s%n",
                                100 * worst.getValue(),
                                BadFileException.printable(worst.getKey())));
        List<Map.Entry<String, Double>> spoilt = requireNonNull(byFiniteness.get(false));
        if (!spoilt.isEmpty()) {
            out().println("tensors with NaNs or infinities, left out of that figure: " + spoilt.size() + ", such as "
                    + BadFileException.printable(spoilt.get(0).getKey()));
        }
    }
}
