package dev.shunt.cli;

import dev.shunt.comm.internal.Deadline;
import dev.shunt.comm.internal.Team;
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

    @Option(names = "--ranks", paramLabel = "N", description = "Run N ranks as threads, spread over the GPUs.")
    private @Nullable Integer ranks;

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
        List<Device> devices = List.of(Device.cpu());
        String reason = "";
        if (device != DeviceChoice.CPU) {
            try {
                devices = connected(Device.allCuda());
            } catch (ShuntException e) {
                if (device == DeviceChoice.CUDA) {
                    throw e;
                }
                reason = " (" + e.getMessage() + ")";
            }
        }
        LOG.log(
                Level.INFO,
                "using " + devices.stream().map(Device::toString).collect(Collectors.joining(", ")) + reason);
        return new Machine(devices);
    }

    private static List<Device> connected(List<Device> gpus) {
        for (Device from : gpus) {
            for (Device to : gpus) {
                if (!Backend.of(from).enableAccessTo(Backend.of(to))) {
                    LOG.log(
                            Level.WARNING,
                            from + " has no peer access to " + to + ", so all ranks share the first GPU");
                    return gpus.subList(0, 1);
                }
            }
        }
        return gpus;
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
