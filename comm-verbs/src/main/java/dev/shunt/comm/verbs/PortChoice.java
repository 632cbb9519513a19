package dev.shunt.comm.verbs;

import dev.shunt.comm.internal.system.NameFilter;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Settings;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.ToIntFunction;

/** The port and address that a rank uses. */
record PortChoice(Port port, Gid gid) {
    /**
     * Of the ports that the settings allow, one of those nearest the rank's device; ranks take equal ones in turn.
     *
     * @param nearness how much of the way from the root of the PCI tree a card shares with that device
     */
    static PortChoice among(List<Port> active, Settings settings, ToIntFunction<Port> nearness, int rank) {
        if (active.isEmpty()) {
            throw new ShuntException("no RDMA port is active; check ibv_devinfo, and in a container /dev/infiniband");
        }
        String wanted = settings.text("NCCL_IB_HCA").orElse("");
        List<Port> allowed = active.stream()
                .filter(port -> NameFilter.parse(wanted).accepts(port.name(), port.number()))
                .toList();
        if (allowed.isEmpty()) {
            throw new ShuntException("NCCL_IB_HCA='" + wanted + "' matches none of the active ports, " + active);
        }
        List<PortChoice> usable = allowed.stream()
                .flatMap(port -> gidOf(port, settings).stream().map(gid -> new PortChoice(port, gid)))
                .toList();
        if (usable.isEmpty()) {
            throw new ShuntException(
                    "none of " + allowed + " has a usable GID; give its interface an address, and check"
                            + " NCCL_IB_GID_INDEX against show_gids");
        }
        int nearest =
                usable.stream().map(PortChoice::port).mapToInt(nearness).max().orElseThrow();
        List<PortChoice> best = usable.stream()
                .filter(choice -> nearness.applyAsInt(choice.port) == nearest)
                .toList();
        return best.get(rank % best.size());
    }

    private static Optional<Gid> gidOf(Port port, Settings settings) {
        if (!port.ethernet()) {
            return port.gids().stream().findFirst();
        }
        String variable = "NCCL_IB_GID_INDEX";
        if (settings.text(variable).orElse("-1").equals("-1")) { // NCCL's way to say automatic
            return Gid.best(port.gids());
        }
        long index = settings.number(variable, 0, 255).orElseThrow();
        return port.gids().stream().filter(gid -> gid.index() == index).findFirst();
    }

    /** By the paths that Linux gives PCI devices; 0 where either has none. */
    static int nearness(Port port, String pciAddress) {
        try {
            Path card = Path.of("/sys/class/infiniband", port.name(), "device").toRealPath();
            Path gpu = Path.of("/sys/bus/pci/devices", pciAddress.toLowerCase(Locale.ROOT))
                    .toRealPath();
            int shared = 0;
            while (shared < Math.min(card.getNameCount(), gpu.getNameCount())
                    && card.getName(shared).equals(gpu.getName(shared))) {
                shared++;
            }
            boolean sameSocket =
                    Files.readString(card.resolve("numa_node")).equals(Files.readString(gpu.resolve("numa_node")));
            return 2 * shared + (sameSocket ? 1 : 0);
        } catch (IOException e) {
            return 0;
        }
    }

    @Override
    public String toString() {
        return port + ", " + gid;
    }
}
