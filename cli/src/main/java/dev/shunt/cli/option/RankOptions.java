package dev.shunt.cli.option;

import dev.shunt.cli.launch.ProcessLauncher;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.launch.ThreadLauncher;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.device.Device;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.device.internal.environment.Settings;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The flags that say where ranks run. */
public final class RankOptions {
    @Mixin
    private DeviceOption device;

    @Option(
            names = "--ranks",
            paramLabel = "N",
            description = "Run N ranks as threads, spread over the GPUs. Under a launcher, each process is one rank.")
    private @Nullable Integer ranks;

    @Option(
            names = "--ranks-per-node",
            paramLabel = "N",
            description = "Group the ranks into nodes of N, which reach one another over the network.")
    private @Nullable Integer ranksPerNode;

    @Option(
            names = {"-n", "--disable-nvlink"},
            description = "Treat every peer as internode.")
    private boolean allInternode;

    /** What {@code --ranks} said, if it was given. */
    public Optional<Integer> ranks() {
        if (ranks != null && (ranks < 1 || ranks > Topology.MAX_RANKS)) {
            throw new IllegalArgumentException("--ranks must be from 1 to " + Topology.MAX_RANKS + ", but is " + ranks);
        }
        return Optional.ofNullable(ranks);
    }

    /** As {@code --ranks-per-node} does, for a command that has another name for it. */
    public void groupBy(int count) {
        ranksPerNode = count;
    }

    /** What the flags said, if they group the ranks. */
    public Optional<Integer> ranksPerNode() {
        if (ranksPerNode != null && ranksPerNode < 1) {
            throw new IllegalArgumentException("a node has at least 1 rank, but got " + ranksPerNode);
        }
        return allInternode ? Optional.of(1) : Optional.ofNullable(ranksPerNode);
    }

    /** Finds the devices, and says on standard error which they are. */
    public RankLauncher launcher() {
        Deadline.defaultTimeout(Settings.ofEnvironment()); // a bad setting is refused before any work
        Communicator.Builder builder =
                Communicator.builder().ranksPerNode(ranksPerNode().orElse(Topology.MAX_RANKS));
        LaunchEnvironment job = LaunchEnvironment.of(Settings.ofEnvironment());
        if (job.size() == 1) {
            job.warnOfMistakes();
            return new ThreadLauncher(device.choose("", Device::allCuda), builder);
        }
        return new ProcessLauncher(builder.device(deviceOf(job)).connect());
    }

    /** For a command that connects by itself, each process as one rank. */
    public Communicator.Builder builderOfProcess(String flag) {
        LaunchEnvironment job = LaunchEnvironment.of(Settings.ofEnvironment());
        if (ranks().orElse(job.size()) != job.size()) {
            throw new IllegalArgumentException(flag + " runs each rank as a process, but --ranks is " + ranks
                    + " in a job of " + job.size() + "; start them with a launcher, or with RANK and WORLD_SIZE");
        }
        return Communicator.builder()
                .ranksPerNode(ranksPerNode().orElse(Topology.MAX_RANKS))
                .device(deviceOf(job));
    }

    private Device deviceOf(LaunchEnvironment job) {
        String subject = "rank " + job.rank() + " of " + job.size() + " is ";
        return device.choose(subject, () -> List.of(CudaDevices.forLocalRank(job.localRank())))
                .get(0);
    }
}
