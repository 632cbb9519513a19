package dev.shunt.cli.command;

import dev.shunt.checkpoint.internal.model.Checkpoint;
import dev.shunt.checkpoint.internal.model.Model;
import dev.shunt.checkpoint.internal.model.StoredModel;
import dev.shunt.checkpoint.internal.rank.RankFolder;
import dev.shunt.checkpoint.internal.reshard.CheckpointReshard;
import dev.shunt.checkpoint.internal.reshard.MeshPlacement;
import dev.shunt.checkpoint.internal.reshard.Placements;
import dev.shunt.checkpoint.internal.reshard.RankFiles;
import dev.shunt.checkpoint.internal.reshard.SystemConfig;
import dev.shunt.checkpoint.internal.role.UserRules;
import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.common.Progress;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.cli.option.DeviceOption;
import dev.shunt.cli.option.RoleOptions;
import dev.shunt.cli.option.WireOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Sizes;
import dev.shunt.io.internal.file.BadFileException;
import dev.shunt.quant.Recipe;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** The {@code shunt reshard} command. */
@Command(
        name = "reshard",
        description =
                "Loads a checkpoint's shards on some ranks, reshards them, and writes a file for each target rank.",
        footer =
                "A placement is R, or S and a dimension. A tensor that lacks the dimension is replicated on that axis.")
public final class ReshardCommand extends BaseCommand {
    // Ranks wait for one another's reading and writing, which a slow disk draws out.
    private static final Duration PATIENCE = Duration.ofMinutes(30);

    @Parameters(
            index = "0",
            paramLabel = "IN",
            description = "A safetensors file, a Hugging Face folder, or a folder of rank files.")
    private Path input = Path.of("");

    @Parameters(
            index = "1",
            arity = "0..1",
            paramLabel = "OUT_DIR",
            description = "The folder for rank-0.safetensors and so on.")
    private Path output = Path.of("");

    @Option(names = "--system-config", paramLabel = "FILE", description = "A trainer's and a server's parallelism.")
    private @Nullable Path system;

    @Option(names = "--src-mesh", paramLabel = "2x2", description = "Instead: the shape of the source's mesh.")
    private String sourceMesh = "";

    @Option(names = "--src-placement", paramLabel = "S0,R", description = "What each of its axes does.")
    private String sourcePlacement = "";

    @Option(names = "--dst-mesh", paramLabel = "3", description = "The shape of the target's mesh.")
    private String targetMesh = "";

    @Option(names = "--dst-placement", paramLabel = "S1", description = "What each of its axes does.")
    private String targetPlacement = "";

    @Mixin
    private RoleOptions roles;

    @Mixin
    private WireOptions wire;

    @Mixin
    private DeviceOption device;

    @Override
    protected int execute() {
        roles.checkNamed(input, output);
        Optional<Recipe> recipe = wire.recipe();
        if (system != null) {
            refuse(
                    "cannot be combined with --system-config",
                    "--src-mesh",
                    "--src-placement",
                    "--dst-mesh",
                    "--dst-placement");
        }
        try (StoredModel stored =
                RankFolder.open(input).<StoredModel>map(ranks -> ranks).orElseGet(() -> Checkpoint.open(input))) {
            UserRules rules = roles.rules().before(stored.rules());
            Model model = Model.of(stored, system == null ? Model.Experts.APART : Model.Experts.STACKED);
            boolean fromRanks = stored instanceof RankFolder;
            Placements placements = system == null
                    ? explicitPlacements(fromRanks)
                    : new SystemConfig(system, input, model, model.roles(stored.architecture(), rules), fromRanks);
            RankFiles files = new RankFiles(stored, model, rules, placements, recipe, wire.dequantizes());
            if (roles.isDryRun()) {
                files.describe().map(BadFileException::printable).forEach(out()::println);
                return Commands.SUCCESS;
            }
            try (CheckpointReshard job = new CheckpointReshard(files, output)) {
                run(job);
                out().println("wrote " + output + ": " + model.tensors().size() + " tensors from "
                        + placements.sourceRanks() + " ranks to " + placements.targetRanks() + ", "
                        + Sizes.describe(job.bytesToWrite()) + " in all");
            }
        }
        return Commands.SUCCESS;
    }

    private void run(CheckpointReshard job) {
        List<Device> devices = device.choose("", () -> withRoomFor(job, Device.allCuda()));
        Communicator.Builder builder = Communicator.builder().timeout(PATIENCE);
        try (RankLauncher launcher = new ThreadLauncher(withRoomFor(job, devices), builder);
                Progress progress = new Progress("resharding", job.bytesToRead(), err())) {
            launcher.run(job.ranks(), communicator -> job.runRank(communicator, progress::advance));
        }
        job.publish();
    }

    private static List<Device> withRoomFor(CheckpointReshard job, List<Device> devices) {
        RankLauncher launcher = new ThreadLauncher(devices);
        long room = launcher.freeBytesPerRank(job.ranks()) * job.ranks();
        if (2L * job.ranks() > launcher.concurrentStreams()) {
            throw new ShuntException(job.ranks() + " ranks are too many for this machine's GPUs; use --device cpu");
        }
        if (job.peakBytes() > room) {
            throw new ShuntException(
                    "the ranks need " + Sizes.describe(job.peakBytes()) + " at once, but there is room for "
                            + Sizes.describe(room) + "; use fewer replicas, or a larger machine");
        }
        return devices;
    }

    private Placements explicitPlacements(boolean fromRanks) {
        if (fromRanks && sourceMesh.isEmpty() && sourcePlacement.isEmpty()) {
            sourceMesh = "1";
            sourcePlacement = "R";
        }
        if (List.of(sourceMesh, sourcePlacement, targetMesh, targetPlacement).contains("")) {
            throw new IllegalArgumentException(
                    "say how the tensors lie: --system-config FILE, or all four of --src-mesh,"
                            + " --src-placement, --dst-mesh and --dst-placement");
        }
        MeshPlacement source = placementOf("--src", 0, sourceMesh, sourcePlacement);
        return Placements.uniform(source, placementOf("--dst", source.ranks(), targetMesh, targetPlacement));
    }

    private static MeshPlacement placementOf(String flag, int firstRank, String mesh, String placement) {
        List<Integer> shape = itemsOf(flag + "-mesh", mesh, "[x×,]", "(\\d{1,4})", "lengths, as in 2x4");
        List<Integer> dimensions = itemsOf(
                flag + "-placement", placement, ",", "r|s(\\d{1,4})", "R or S<dimension> for each axis, as in R,S0");
        return new MeshPlacement(firstRank, shape, dimensions);
    }

    /** The number in each item, or {@link MeshPlacement#REPLICATE} for one that has none. */
    private static List<Integer> itemsOf(String flag, String text, String separator, String syntax, String expected) {
        return Arrays.stream(text.toLowerCase(Locale.ROOT).split(separator, -1))
                .map(item -> {
                    Matcher match = Pattern.compile(syntax).matcher(item.strip());
                    if (!match.matches()) {
                        throw new IllegalArgumentException(flag + " needs " + expected + ", but is '" + text + "'");
                    }
                    return match.group(1) == null ? MeshPlacement.REPLICATE : Integer.parseInt(match.group(1));
                })
                .toList();
    }
}
