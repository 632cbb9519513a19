package dev.shunt.comm.verbs;

import dev.shunt.comm.internal.system.NameFilter;
import dev.shunt.comm.verbs.PciTree.Distance;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.Settings;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;

/** The port and address that a rank uses. */
record PortChoice(Port port, Gid gid) {
    /**
     * The best port of each link layer that the settings allow, the better first: the fastest, and of those the nearest
     * to the rank's device.
     *
     * @param turn which of several equal ports to take
     */
    static List<PortChoice> among(List<Port> active, Settings settings, Function<Port, Distance> distance, int turn) {
        Comparator<PortChoice> better = Comparator.comparingInt((PortChoice choice) -> -choice.port.megabitsPerSecond())
                .thenComparing(choice -> distance.apply(choice.port));
        return usable(active, settings).stream()
                .collect(Collectors.partitioningBy(choice -> choice.port.ethernet()))
                .values()
                .stream()
                .filter(layer -> !layer.isEmpty())
                .map(layer -> {
                    PortChoice best = Collections.min(layer, better);
                    List<PortChoice> equal = layer.stream()
                            .filter(choice -> better.compare(choice, best) == 0)
                            .toList();
                    return equal.get(turn % equal.size());
                })
                .sorted(better.thenComparing(choice -> choice.port.ethernet()))
                .toList();
    }

    private static List<PortChoice> usable(List<Port> active, Settings settings) {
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
                .flatMap(port -> GidChoice.of(port, settings).stream().map(gid -> new PortChoice(port, gid)))
                .toList();
        if (usable.isEmpty()) {
            throw new ShuntException(
                    "none of " + allowed + " has a usable GID; give its interface an address, and check"
                            + " NCCL_IB_GID_INDEX and NCCL_IB_ADDR_RANGE against show_gids");
        }
        return usable;
    }

    @Override
    public String toString() {
        return port + ", " + gid;
    }
}
