package dev.shunt.cli.option;

import dev.shunt.device.Device;
import dev.shunt.device.ShuntException;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import picocli.CommandLine.Option;

/** The flag that says where to compute. */
public final class DeviceOption {
    @Option(
            names = "--device",
            paramLabel = "auto|cpu|cuda",
            converter = Names.class,
            description = "Where to compute. auto, the default, uses the GPUs if there are usable ones.")
    private Wish wish = Wish.AUTO;

    private enum Wish {
        AUTO,
        CPU,
        CUDA
    }

    /** One device, which it names on standard error. */
    public Device choose() {
        return choose("", () -> List.of(Device.cuda(0))).get(0);
    }

    /** The GPUs or the host, which it names on standard error after {@code subject}. */
    public List<Device> choose(String subject, Supplier<List<Device>> gpus) {
        List<Device> devices = List.of(Device.cpu());
        String reason = "";
        if (wish != Wish.CPU) {
            try {
                devices = gpus.get();
            } catch (ShuntException e) {
                if (wish == Wish.CUDA) {
                    throw e;
                }
                reason = " (" + e.getMessage() + ")";
            }
        }
        String names = devices.stream().map(Device::toString).collect(Collectors.joining(", "));
        System.getLogger("dev.shunt").log(System.Logger.Level.INFO, subject + "using " + names + reason);
        return devices;
    }

    static final class Names extends Choice<Wish> {
        Names() {
            add(Wish.AUTO, "auto");
            add(Wish.CPU, "cpu");
            add(Wish.CUDA, "cuda");
        }
    }
}
