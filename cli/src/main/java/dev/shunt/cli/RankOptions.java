package dev.shunt.cli;

import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Team;
import dev.shunt.comm.internal.launch.Job;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Settings;
import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The flags that say where ranks run. */
public final class RankOptions {
    private static final Logger LOG = System.getLogger("dev.shunt");

    @Option(
            names = "--device",
            paramLabel = "auto|cpu|cuda",
            converter = DeviceNames.class,
            description = "Where to compute. auto, the default, uses the GPUs if there are usable ones.")
    private DeviceChoice device = DeviceChoice.AUTO;

    @Option(
            names = "--ranks",
            paramLabel = "N",
            description = "Run N ranks as threads, spread over the GPUs. Under a launcher, each process is one rank.")
    private @Nullable Integer ranks;

    @Option(
            names = "--ranks-per-node",
            paramLabel = "N",
            description = "Group the ranks into nodes of N, which reach one another over the network.")
    private int ranksPerNode = Team.MAX_RANKS;

    @Option(names = "--disable-nvlink", description = "Treat every peer as far.")
    private boolean allFar;

    /** What {@code --ranks} said, if it was given. */
    public Optional<Integer> ranks() {
        if (ranks != null && (ranks < 1 || ranks > Team.MAX_RANKS)) {
            throw new IllegalArgumentException("--ranks must be from 1 to " + Team.MAX_RANKS + ", but is " + ranks);
        }
        return Optional.ofNullable(ranks);
    }

    /** Finds the devices, and says on standard error which they are. */
    public Machine machine() {
        Deadline.defaultTimeout(Settings.ofEnvironment()); // a bad setting is refused before any work
        Communicator.Builder builder = Communicator.builder().ranksPerNode(allFar ? 1 : ranksPerNode);
        Job job = Job.of(Settings.ofEnvironment());
        List<Device> devices = List.of(Device.cpu());
        String reason = "";
        if (device != DeviceChoice.CPU) {
            try {
                devices = job.size() > 1 ? List.of(Backend.cudaFor(job.localRank())) : Device.allCuda();
            } catch (ShuntException e) {
                if (device == DeviceChoice.CUDA) {
                    throw e;
                }
                reason = " (" + e.getMessage() + ")";
            }
        }
        String names = devices.stream().map(Device::toString).collect(Collectors.joining(", "));
        if (job.size() == 1) {
            LOG.log(Level.INFO, "using " + names + reason);
            return new ThreadMachine(devices, builder);
        }
        LOG.log(Level.INFO, "rank " + job.rank() + " of " + job.size() + " is using " + names + reason);
        return new JobMachine(builder.device(devices.get(0)).connect());
    }

    private enum DeviceChoice {
        AUTO,
        CPU,
        CUDA
    }

    static final class DeviceNames extends Choice<DeviceChoice> {
        DeviceNames() {
            add(DeviceChoice.AUTO, "auto");
            add(DeviceChoice.CPU, "cpu");
            add(DeviceChoice.CUDA, "cuda");
        }
    }
}
