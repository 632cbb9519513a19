package dev.shunt.cli.command;

import dev.shunt.cli.common.BaseCommand;
import dev.shunt.cli.common.Commands;
import dev.shunt.cli.launch.ProcessLauncher;
import dev.shunt.cli.launch.RankLauncher;
import dev.shunt.cli.option.RankOptions;
import dev.shunt.comm.Communicator;
import dev.shunt.comm.internal.CommunicatorImpl;
import dev.shunt.comm.internal.Transports;
import dev.shunt.comm.internal.rendezvous.LaunchEnvironment;
import dev.shunt.comm.internal.system.Deadline;
import dev.shunt.comm.internal.system.ProcessLimits;
import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Backend;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.cuda.CudaDevices;
import dev.shunt.device.internal.environment.Settings;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;

/** The {@code shunt doctor} command. */
@Command(
        name = "doctor",
        description = "Shows what this machine offers, and under a launcher measures rank 0's path to each other rank.")
public final class DoctorCommand extends BaseCommand {
    private static final List<String> VARIABLES = List.of(
            "SHUNT_RENDEZVOUS",
            "SHUNT_TRANSPORT",
            "SHUNT_NODE",
            "SHUNT_COUNTERS",
            "SHUNT_CUDA",
            "NCCL_CONF_FILE",
            "NCCL_SOCKET_IFNAME",
            "NCCL_IB_HCA",
            "NCCL_IB_GID_INDEX",
            "NCCL_IB_ADDR_FAMILY",
            "NCCL_IB_ADDR_RANGE",
            "NCCL_IB_ROCE_VERSION_NUM",
            "NCCL_IB_TC",
            "NCCL_IB_SL",
            "NCCL_IB_PKEY",
            "NCCL_IB_TIMEOUT",
            "NCCL_IB_RETRY_CNT",
            "NCCL_IB_PCI_RELAXED_ORDERING",
            "NCCL_NET_GDR_LEVEL",
            "NCCL_IB_DISABLE",
            "NCCL_CUMEM_ENABLE",
            "NCCL_MNNVL_ENABLE",
            "CUDA_HOME",
            "CUDA_VISIBLE_DEVICES",
            "CUDA_DEVICE_MAX_CONNECTIONS");

    private final Settings settings = Settings.ofEnvironment();

    @Mixin
    private RankOptions where;

    @Override
    protected int execute() {
        try (RankLauncher launcher = where.launcher()) {
            if (launcher.speaks()) {
                Backend device = launcher.isCuda()
                        ? CudaDevices.forLocalRank(
                                LaunchEnvironment.of(settings).localRank())
                        : Backend.of(Device.cpu());
                describeGpus();
                describeTransports(device);
                describeSettings();
            }
            if (launcher instanceof ProcessLauncher || where.ranks().isPresent()) {
                launcher.run(launcher.ranks(where.ranks(), 1), this::measurePaths);
            }
        }
        return Commands.SUCCESS;
    }

    private void describeGpus() {
        try {
            line("CUDA", CudaDevices.versions());
            List<Backend> gpus = Device.allCuda().stream().map(Backend::of).toList();
            for (Backend gpu : gpus) {
                List<Integer> peers = IntStream.range(0, gpus.size())
                        .filter(other -> gpus.get(other) != gpu
                                && gpu.mayAccess(gpus.get(other).identity()))
                        .boxed()
                        .toList();
                line(
                        "GPU",
                        gpu + " at " + gpu.pciAddress() + ", " + gpu.processors() + " SMs, "
                                + Sizes.describe(gpu.freeBytes()) + " free; peer access to "
                                + (peers.isEmpty() ? "none" : peers));
                line(
                        "  GPUDirect",
                        gpu.gpuDirectObstacle().map(reason -> "no: " + reason).orElse("the GPU allows it"));
                line(
                        "  NVLink",
                        gpu.nvlinkDomain().isEmpty()
                                ? "no fabric handles, so only this machine's GPUs can be intranode"
                                : "domain " + gpu.nvlinkDomain());
            }
        } catch (ShuntException e) {
            line("CUDA", String.valueOf(e.getMessage()));
        }
    }

    private void describeTransports(Backend device) {
        List<String> usable = new ArrayList<>();
        for (String name : Transports.FASTEST_FIRST) {
            Optional<String> obstacle = Transports.obstacle(name, device, settings);
            if (obstacle.isEmpty()) {
                usable.add(name);
            }
            line(name, obstacle.map(reason -> "no: " + reason).orElseGet(() -> describeUsable(name, device)));
        }
        line(
                "internode peers",
                Transports.chosenIn(settings).stream()
                        .filter(usable::contains)
                        .findFirst()
                        .map(name ->
                                "would use " + name + (name.equals("tcp") ? ", which is far slower than RDMA" : ""))
                        .orElse("cannot be reached, since SHUNT_TRANSPORT names a transport that cannot start"));
    }

    private String describeUsable(String name, Backend device) {
        try {
            return "yes: " + Transports.find(name).orElseThrow().describe(device, settings);
        } catch (ShuntException e) {
            return "in part: " + e.getMessage();
        }
    }

    private void describeSettings() {
        String locked = ProcessLimits.lockedMemory().orElse("unknown");
        line("locked memory", locked + (locked.equals("unlimited") ? "" : "; verbs needs ulimit -l unlimited"));
        line("open files", ProcessLimits.openFiles().orElse("unknown"));
        line("deadline", Deadline.describe(Deadline.defaultTimeout(settings)));
        line("kernel cache", settings.cacheDirectory().toString());
        line("SHUNT_TOKEN", settings.text("SHUNT_TOKEN").isPresent() ? "set" : "not set");
        VARIABLES.forEach(name -> settings.text(name).ifPresent(value -> line(name, value)));
    }

    private void measurePaths(Communicator world) {
        int localRank = LaunchEnvironment.of(settings).localRank();
        List<String> localRanks =
                CommunicatorImpl.of(world).transportContext().gatherText("doctor", () -> String.valueOf(localRank));
        for (int peer = 1; peer < world.size(); peer++) {
            boolean inPair = world.rank() == 0 || world.rank() == peer;
            try (Communicator pair = world.split(inPair ? 0 : 1 + world.rank(), 0)) {
                PathBandwidth probe = inPair ? PathBandwidth.of(CommunicatorImpl.of(pair)) : null;
                if (probe != null && world.rank() == 0) {
                    line(
                            "rank 0 to " + peer,
                            String.format(Locale.ROOT, "%.2f GB/s over %s", probe.gigabytesPerSecond(), probe.path())
                                    + (world.size()
                                                    == LaunchEnvironment.of(settings)
                                                            .size()
                                            ? "; its local rank is " + localRanks.get(peer)
                                            : ""));
                }
            }
        }
    }

    private void line(String subject, String finding) {
        out().printf(Locale.ROOT, "%-15s %s%n", subject, finding);
    }
}
